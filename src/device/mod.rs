//! Runtimes, their devices, and the contexts on those. This file has what a device says of itself.

pub(crate) mod context;
mod discovery;
pub(crate) mod owner;
pub(crate) mod reclaim;
pub(crate) mod runtime;
pub(crate) mod shared;
pub(crate) mod waiters;

use std::fmt;
use std::hash::{Hash, Hasher};

use lastcall_shutdown::Graph;

use crate::backend::{Adapter, Backend, DeviceInfo, DeviceKind, Feature};
use crate::{Error, Result};

/// A device, as one runtime sees it. It prints as its id and name: `cuda:0 (NVIDIA H100)`.
///
/// Two are equal if they have the same [id](Self::id), whatever their runtimes.
///
/// ```
/// use lastcall::{Feature, Runtime};
///
/// for device in Runtime::new().devices()? {
///     let doubles = if device.supports(Feature::Double) { "with" } else { "without" };
///     println!("{device}: {:?}, {} MiB, {doubles} doubles", device.kind(), device.memory() >> 20);
/// }
/// # Ok::<(), lastcall::Error>(())
/// ```
#[derive(Clone)]
pub struct Device {
    pub(crate) graph: Graph,
    pub(crate) adapter: &'static dyn Adapter,
}

impl Device {
    /// The kind of its driver.
    pub fn backend(&self) -> Backend {
        self.info().backend
    }

    /// What [`Runtime::device`](crate::Runtime::device) and `LASTCALL_DEVICE` call it, such as `opencl:1`.
    pub fn id(&self) -> String {
        format!("{}:{}", self.backend(), self.info().index)
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.info().name
    }

    /// Its maker's name.
    pub fn vendor(&self) -> &str {
        &self.info().vendor
    }

    /// What sort of processor it is.
    pub fn kind(&self) -> DeviceKind {
        self.info().kind
    }

    /// Whether it has a feature. A call that needs one that it lacks is [`Error::Unsupported`].
    pub fn supports(&self, feature: Feature) -> bool {
        self.info().has(feature)
    }

    /// Its OpenCL extensions, such as `cl_khr_fp16`. CUDA has none.
    pub fn extensions(&self) -> &[String] {
        &self.info().extensions
    }

    /// The major and minor number of its compute capability, if it is NVIDIA's.
    pub fn compute_capability(&self) -> Option<(u32, u32)> {
        self.info().compute_capability
    }

    /// The number of threads that run in step, on NVIDIA's and AMD's GPUs. For others see a
    /// kernel's [preferred multiple](crate::KernelAttributes::preferred_multiple).
    pub fn warp_size(&self) -> Option<u32> {
        self.info().warp_size
    }

    /// The most threads in a group. A [kernel](crate::Kernel::max_group_size) may allow fewer.
    pub fn max_group_size(&self) -> usize {
        self.info().max_group_threads
    }

    /// The most threads along each axis of a group.
    pub fn max_group_dims(&self) -> [usize; 3] {
        self.info().max_group
    }

    /// The most groups along each axis of a grid.
    pub fn max_groups(&self) -> [usize; 3] {
        self.info().max_groups
    }

    /// The most bytes of [local](crate::Local) (CUDA's shared) memory that a group may have.
    pub fn local_memory(&self) -> usize {
        self.info().max_local_bytes
    }

    /// The most bytes that one buffer may have.
    pub fn max_allocation(&self) -> u64 {
        self.info().max_allocation
    }

    /// Each buffer that it allocates starts at a multiple of this many bytes.
    pub fn alignment(&self) -> usize {
        self.info().alignment
    }

    /// The bytes of the driver's answer to any other question: a `CUdevice_attribute`, or a
    /// `cl_device_info` or `cl_platform_info`.
    ///
    /// # Errors
    ///
    /// [`Error::Driver`] if the driver does not know the number.
    pub fn attribute(&self, number: u32) -> Result<Vec<u8>> {
        const ACTION: &str = "ask for an attribute";
        let _pass = self.graph.enter().map_err(|refusal| Error::refused(ACTION, refusal))?;
        self.adapter.ask(number).map_err(|error| shared::explain(self.info(), ACTION, error))
    }

    /// The version of its driver. For CUDA, the newest CUDA that the driver runs.
    pub fn driver_version(&self) -> &str {
        &self.info().driver_version
    }

    /// The size of its memory, in bytes.
    pub fn memory(&self) -> u64 {
        self.info().memory
    }

    /// The number of its compute units, or multiprocessors.
    pub fn compute_units(&self) -> u32 {
        self.info().compute_units
    }

    /// Its UUID, where the driver gives one. A card has the same under CUDA and OpenCL.
    pub fn uuid(&self) -> Option<[u8; 16]> {
        self.info().uuid
    }

    /// Its PCI address, such as `0000:3b:00.0`, where the driver gives one.
    pub fn pci_address(&self) -> Option<&str> {
        self.info().pci_address.as_deref()
    }

    /// A kernel uses a [slice](crate::Buffer::slice) in place if it starts at a multiple of this many
    /// bytes. That is 1 on CUDA, and often 128 on OpenCL. It is `None` on NVIDIA's OpenCL and on
    /// PoCL 6 or later, whose sub-buffers crash.
    ///
    /// Unified memory, and a slice that starts where its buffer does, are always used in place.
    /// Any other is copied for
    /// each launch, up to [`Limit::SliceCopyBytes`](crate::Limit::SliceCopyBytes), and a context
    /// logs a warning for its first. On OpenCL that is also so for the slices of a borrowed buffer,
    /// and past a buffer's first 1,024 different ones.
    pub fn slice_alignment(&self) -> Option<usize> {
        self.info().slice_alignment
    }

    #[inline]
    pub(crate) fn info(&self) -> &'static DeviceInfo {
        self.adapter.info()
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.info(), other.info())
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.backend(), self.info().index).hash(state);
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info().fmt(f)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
