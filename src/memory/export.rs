//! Buffers that other processes, and network cards, can reach.

use lastcall_shutdown::NodeSpec;

use crate::backend::{self, Driver, DriverError, EXPORT_GRANULARITY, Exports, IpcKey};
use crate::base::handle;
use crate::memory::node::{MemoryNode, Origin};
use crate::track::Access;
use crate::{Buffer, Context, Error, Feature, Plain, Queue, Result, Slice};

/// Names an exported buffer to other processes on this machine. Send them its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exported {
    key: IpcKey,
    bytes: u64,
}

impl Exported {
    /// CUDA's `CUipcMemHandle`, and then the buffer's size in 8 bytes, little-endian.
    pub fn to_bytes(&self) -> [u8; 72] {
        let mut bytes = [0; 72];
        bytes[..64].copy_from_slice(&self.key.0);
        bytes[64..].copy_from_slice(&self.bytes.to_le_bytes());
        bytes
    }

    /// Undoes [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: [u8; 72]) -> Self {
        let key = IpcKey(std::array::from_fn(|at| bytes[at]));
        Self { key, bytes: u64::from_le_bytes(std::array::from_fn(|at| bytes[64 + at])) }
    }
}

fn exports(driver: &dyn Driver) -> backend::Result<&dyn Exports> {
    driver.exports().ok_or(DriverError::unsupported("OpenCL shares no memory between processes"))
}

impl Queue {
    /// Allocates `len` zeroed elements that can be [exported](Self::export), or given to MPI by
    /// their [raw address](Buffer::raw). It is far slower than [`alloc_zeroed`](Self::alloc_zeroed),
    /// whose memory can do neither. It takes a multiple of 2 MiB, since another process gets that much.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] without [`Feature::Export`], and those of `alloc_zeroed`.
    #[track_caller]
    pub fn alloc_exportable<T: Plain>(&self, len: usize) -> Result<Buffer<T>> {
        self.alloc_special(
            len,
            Feature::Export,
            "exportable buffer",
            EXPORT_GRANULARITY,
            |driver, bytes| exports(driver)?.alloc_exportable(bytes).map(Origin::Exportable),
        )
    }

    /// Blocks until the buffer's writes have ended, and names it for [`Context::open_exported`].
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] unless it is from [`alloc_exportable`](Self::alloc_exportable),
    /// and is neither empty nor a part that was split off.
    pub fn export<T: Plain>(&self, buffer: &Buffer<T>) -> Result<Exported> {
        const ACTION: &str = "export a buffer";
        let queue = self.enter_uncaptured(ACTION)?;
        let operand = Slice::from(buffer).region(Access::Read).enter(&queue, ACTION)?;
        let (Origin::Exportable(_), Some(start)) = (&operand.memory.origin, operand.start()) else {
            let reason = "it must be from `alloc_exportable`, and neither empty nor split off";
            return Err(Error::invalid(ACTION, reason).about(&buffer.handle));
        };
        let key = queue.submit(ACTION, &[operand.usage()], |driver, _| {
            exports(driver)?.export(start.memory)
        })?;
        queue.finish(ACTION)?;
        Ok(Exported { key, bytes: operand.region.bytes as u64 })
    }
}

impl Context {
    /// Opens a buffer that another process has [exported](Queue::export).
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] without [`Feature::Export`], and [`Error::InvalidArgument`] if the
    /// bytes are no whole number of elements.
    ///
    /// # Safety
    ///
    /// `exported` must be what that call returned, and its buffer must hold valid elements and stay
    /// unreleased until the result is released. The two processes order their work on it themselves.
    #[track_caller]
    pub unsafe fn open_exported<T: Plain>(&self, exported: &Exported) -> Result<Buffer<T>> {
        const ACTION: &str = "open an exported buffer";
        let context = handle::enter(&self.handle, ACTION)?;
        let shared = &context.shared;
        shared.require(Feature::Export, ACTION)?;
        let (bytes, size) = (exported.bytes as usize, size_of::<T>());
        if size == 0 || !bytes.is_multiple_of(size) {
            let reason = format!("its {bytes} bytes are no whole number of elements of {size}");
            return Err(Error::invalid(ACTION, reason));
        }
        // SAFETY: the contract is the caller's.
        let opened = shared
            .call(ACTION, |driver| unsafe { exports(driver)?.open_exported(exported.key) })?;
        let spec = NodeSpec::new("opened buffer").bytes(exported.bytes);
        let handle = MemoryNode::insert_special(shared, spec, Origin::Opened(opened), ACTION)?;
        Ok(Buffer::from_handle(handle, bytes / size))
    }
}
