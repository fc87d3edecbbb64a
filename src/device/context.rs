//! Contexts: the parent of everything else on a device.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lastcall_shutdown::{Failure, Handle, NodeSpec, Resource, keep_guard_newest};

use crate::backend::{self, CachePreference, Driver, DriverError, KernelLimit, Limits};
use crate::base::handle::{self, common_methods};
use crate::device::owner::Owner;
use crate::device::reclaim;
use crate::device::shared::{self, Shared};
use crate::track::Eviction;
use crate::{Device, Error, Report, Result};

/// An open device, in which queues, buffers and programs are made. Clones share it.
///
/// ```
/// let context = lastcall::Runtime::new().default_device()?.open()?;
/// let queue = context.new_queue()?;
/// assert_eq!(queue.context()?, context);
///
/// // All that was made in it can go while the runtime stays.
/// assert!(context.release_subtree().is_clean());
/// assert!(queue.finish().is_err());
/// # Ok::<(), lastcall::Error>(())
/// ```
#[derive(Clone)]
pub struct Context {
    pub(crate) handle: Handle<ContextNode>,
    device: Device,
}

pub(crate) struct ContextNode {
    pub(crate) shared: Arc<Shared>,
    owner: Owner,
}

/// A size that bounds what a context uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// CUDA's heap for in-kernel `malloc`, which returns null when it is spent. It must be set
    /// before the first launch of a kernel that calls `malloc`.
    HeapBytes,
    /// CUDA's stack for each thread.
    StackBytes,
    /// The memory of dropped buffers that the context keeps, for the next allocations of about
    /// their size on the queue that made them. 0 turns the cache off, as memory checkers need.
    ///
    /// The default is `LASTCALL_CACHE`, in MiB, or else a sixteenth of the device's memory. The
    /// cache is emptied by [`Runtime::collect`](crate::Runtime::collect), by an allocation on the
    /// device that fails, and by setting a limit below [what it holds](Context::cached_bytes).
    CacheBytes,
    /// The largest slice that a launch may copy, where it [cannot be used in
    /// place](Device::slice_alignment). A launch with a larger one is refused. The default is no limit.
    SliceCopyBytes,
    /// CUDA's buffer for in-kernel `printf`. It must be set before a kernel that prints has run.
    PrintfBytes,
    /// How many launches that CUDA kernels made themselves may be pending. It is a count.
    PendingLaunches,
}

impl Device {
    /// Opens a context. On CUDA it is the device's primary context, which other libraries share.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidSetting`] if `LASTCALL_CACHE` means nothing.
    #[track_caller]
    pub fn open(&self) -> Result<Context> {
        self.new_context("open a context", Owner::none(), || self.adapter.open())
    }

    #[track_caller]
    pub(crate) fn new_context(
        &self,
        action: &'static str,
        owner: Owner,
        open: impl FnOnce() -> backend::Result<Box<dyn Driver>>,
    ) -> Result<Context> {
        let _pass = self.graph.enter().map_err(|refusal| Error::refused(action, refusal))?;
        let cache_limit = default_cache_limit(self)?;
        let _watch = keep_guard_newest();
        let driver = open().map_err(|error| shared::explain(self.info(), action, error))?;
        let shared = Shared::new(&self.graph, self.adapter, driver.into(), cache_limit);
        let spec =
            owner.describe(NodeSpec::new("context").slow().group(self.info().memory_group()));
        let node = ContextNode { shared: shared.clone(), owner };
        let handle = handle::insert(&self.graph, spec, node, action)?;
        shared.set_node(handle.id());
        reclaim::register(&shared);
        Ok(Context { handle, device: self.clone() })
    }
}

fn default_cache_limit(device: &Device) -> Result<usize> {
    let setting = std::env::var_os("LASTCALL_CACHE").unwrap_or_default();
    match setting.to_string_lossy().trim() {
        "" => Ok(usize::try_from(device.memory() / 16).unwrap_or(usize::MAX)),
        text if text.eq_ignore_ascii_case("off") => Ok(0),
        text => match text.parse::<usize>() {
            Ok(mebibytes) => Ok(mebibytes.saturating_mul(1 << 20)),
            Err(_) => Err(Error::InvalidSetting {
                reason: format!(
                    "LASTCALL_CACHE is {text:?}, but must be `off` or a whole number of MiB"
                ),
            }),
        },
    }
}

impl Context {
    /// The device that it is on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The bytes of device memory that are free now, where the driver tells.
    pub fn free_memory(&self) -> Result<Option<u64>> {
        const ACTION: &str = "ask for the free memory";
        handle::enter(&self.handle, ACTION)?.shared.call(ACTION, |driver| driver.free_memory())
    }

    /// The bytes of dropped buffers that its [cache](Limit::CacheBytes) holds now.
    pub fn cached_bytes(&self) -> Result<usize> {
        Ok(handle::enter(&self.handle, "ask for the cached memory")?.shared.cache.held())
    }

    /// Reads a limit.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] for CUDA's limits on OpenCL.
    pub fn limit(&self, limit: Limit) -> Result<usize> {
        const ACTION: &str = "read a limit";
        let context = handle::enter(&self.handle, ACTION)?;
        let shared = &context.shared;
        shared.call(ACTION, |driver| match limit {
            Limit::HeapBytes => limits(driver)?.limit(KernelLimit::Heap),
            Limit::StackBytes => limits(driver)?.limit(KernelLimit::Stack),
            Limit::PrintfBytes => limits(driver)?.limit(KernelLimit::Printf),
            Limit::PendingLaunches => limits(driver)?.limit(KernelLimit::PendingLaunches),
            Limit::CacheBytes => Ok(shared.cache.limit()),
            Limit::SliceCopyBytes => Ok(shared.slice_copy_limit.load(Relaxed)),
        })
    }

    /// Sets a limit. CUDA's own hold for every user of the context, and the driver may round them up.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] for CUDA's limits on OpenCL, and [`Error::InvalidArgument`] if the
    /// driver refuses.
    pub fn set_limit(&self, limit: Limit, bytes: usize) -> Result<()> {
        const ACTION: &str = "set a limit";
        let context = handle::enter(&self.handle, ACTION)?;
        let shared = &context.shared;
        shared.call(ACTION, |driver| {
            match limit {
                Limit::HeapBytes => limits(driver)?.set_limit(KernelLimit::Heap, bytes)?,
                Limit::StackBytes => limits(driver)?.set_limit(KernelLimit::Stack, bytes)?,
                Limit::PrintfBytes => limits(driver)?.set_limit(KernelLimit::Printf, bytes)?,
                Limit::PendingLaunches => {
                    limits(driver)?.set_limit(KernelLimit::PendingLaunches, bytes)?;
                }
                Limit::CacheBytes => {
                    shared.cache.set_limit(bytes);
                    if shared.cache.held() > bytes {
                        reclaim::evict(shared, Eviction::All);
                    }
                }
                Limit::SliceCopyBytes => shared.slice_copy_limit.store(bytes, Relaxed),
            }
            Ok(())
        })
    }

    /// What its kernels prefer of CUDA's L1 cache. On OpenCL it is [`Error::Unsupported`].
    pub fn cache_preference(&self) -> Result<CachePreference> {
        const ACTION: &str = "read the cache preference";
        let context = handle::enter(&self.handle, ACTION)?;
        context.shared.call(ACTION, |driver| limits(driver)?.cache_preference())
    }

    /// Sets the [preference](Self::cache_preference), for every user of the context.
    pub fn set_cache_preference(&self, preference: CachePreference) -> Result<()> {
        const ACTION: &str = "set the cache preference";
        let context = handle::enter(&self.handle, ACTION)?;
        context.shared.call(ACTION, |driver| limits(driver)?.set_cache_preference(preference))
    }

    /// A new handle for the context of an object that is under a pass.
    pub(crate) fn of(shared: &Shared, action: &'static str) -> Result<Self> {
        let graph = shared.graph.clone();
        let handle =
            graph.find(shared.node()).map_err(|refusal| Error::refused(action, refusal))?;
        Ok(Self { handle, device: Device { graph, adapter: shared.adapter } })
    }

    /// Shuts down this context and all that is in it, as [`Runtime::shutdown`] would, and leaves
    /// the rest of the runtime running. Their handles then return [`Error::Released`].
    ///
    /// [`Runtime::shutdown`]: crate::Runtime::shutdown
    pub fn release_subtree(&self) -> Report {
        self.handle.release_subtree()
    }
}

common_methods!(Context);

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        self.handle.id() == other.handle.id()
    }
}

impl Eq for Context {}

fn limits(driver: &dyn Driver) -> backend::Result<&dyn Limits> {
    driver.limits().ok_or(DriverError::unsupported("OpenCL has no such setting for its kernels"))
}

impl Resource for ContextNode {
    fn release(self) -> Result<(), Failure> {
        let Self { shared, owner } = self;
        reclaim::release_all(&shared);
        let leaks = shared.driver.take_failed_releases();
        owner.release_or(&shared, |driver| driver.release())?;
        if let Some(error) = shared.failure() {
            return Err(Failure::new(error));
        }
        if leaks.is_empty() {
            return Ok(());
        }
        let leaks: Vec<_> = leaks.iter().map(ToString::to_string).collect();
        Err(Failure::new(format!("internal objects of it were leaked: {}", leaks.join("; "))))
    }
}
