//! Devices, as their drivers describe them.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroU32;

use super::{Driver, Result};

/// The kind of driver behind a device. It prints as in a device's id: `cuda` or `opencl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// NVIDIA's driver, for CUDA 12.0 or later.
    Cuda,
    /// Any driver for OpenCL 1.2 or later.
    OpenCl,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cuda => "cuda",
            Self::OpenCl => "opencl",
        })
    }
}

/// What sort of processor a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A graphics processor.
    Gpu,
    /// The host's own processor, or a simulator on it.
    Cpu,
    /// Any other, such as an FPGA.
    Accelerator,
}

/// Something that only some devices [support](crate::Device::supports).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Feature {
    /// Arithmetic in half precision. Every device can load and store halves.
    Half,
    /// Arithmetic in double precision.
    Double,
    /// [`Image`](crate::Image) and [`Sampler`](crate::Sampler).
    Images,
    /// [`Queue::alloc_unified`](crate::Queue::alloc_unified).
    UnifiedMemory,
    /// [`Queue::alloc_exportable`](crate::Queue::alloc_exportable).
    Export,
    /// [`Source::spirv`](crate::Source::spirv).
    Spirv,
    /// [`Grid::offset`](crate::Grid::offset).
    Offsets,
    /// [`Grid::cooperative`](crate::Grid::cooperative).
    Cooperative,
    /// [`Grid::clusters`](crate::Grid::clusters).
    Clusters,
}

impl Feature {
    /// Those that are paired with `true`.
    pub(super) fn list(pairs: impl IntoIterator<Item = (Self, bool)>) -> Vec<Self> {
        pairs.into_iter().filter_map(|(feature, has)| has.then_some(feature)).collect()
    }
}

/// What starting one backend found.
#[derive(Default)]
pub(crate) struct Discovery {
    pub(crate) devices: Vec<Box<dyn Adapter>>,
    /// One sentence for each driver, platform or device that does not work.
    pub(crate) problems: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct DeviceInfo {
    pub(crate) backend: Backend,
    pub(crate) index: usize,
    pub(crate) raw: usize,
    pub(crate) name: String,
    pub(crate) driver_version: String,
    pub(crate) vendor: String,
    pub(crate) kind: DeviceKind,
    pub(crate) compute_capability: Option<(u32, u32)>,
    pub(crate) warp_size: Option<u32>,
    pub(crate) features: Vec<Feature>,
    pub(crate) extensions: Vec<String>,
    pub(crate) memory: u64,
    pub(crate) compute_units: u32,
    pub(crate) uuid: Option<[u8; 16]>,
    pub(crate) pci_address: Option<String>,
    pub(crate) max_allocation: u64,
    /// What the address of an allocation is a multiple of.
    pub(crate) alignment: usize,
    /// What the start of a range must be a multiple of, for a kernel to use it in place.
    pub(crate) slice_alignment: Option<usize>,
    pub(crate) max_local_bytes: usize,
    pub(crate) max_group_threads: usize,
    pub(crate) max_group: [usize; 3],
    pub(crate) max_groups: [usize; 3],
}

impl DeviceInfo {
    pub(crate) fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    /// Names the memory that it allocates from. Two cards may share a name, which only has an
    /// allocation on one wait for the other's releases too.
    pub(crate) fn memory_group(&self) -> NonZeroU32 {
        let card = self.uuid.ok_or((self.backend, self.index));
        NonZeroU32::MIN | BuildHasherDefault::<DefaultHasher>::new().hash_one(card) as u32
    }
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{} ({})", self.backend, self.index, self.name)
    }
}

/// One device. Its methods need a pass on the runtime.
pub(crate) trait Adapter: Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// The driver's answer to one of its own queries.
    fn ask(&self, query: u32) -> Result<Vec<u8>>;

    fn open(&self) -> Result<Box<dyn Driver>>;

    /// # Safety
    ///
    /// `context` must be a context of this backend that outlives the result.
    unsafe fn borrow(&self, context: usize) -> Result<Box<dyn Driver>>;
}
