//! One CUDA context.
//!
//! Every call of the backend is made with the context verified and bound, on objects that the
//! `backend` module's rule shows to be alive. The `SAFETY` notes say "live" for that.

use std::any::Any;
use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::context::Context;
use super::current::{Relaxed, twice};
use super::sys::{code, cu, value};
use crate::backend::compiler::Compiler;
use crate::backend::error::FailedReleases;
use crate::backend::{
    Binding, BuildFailure, CachePreference, Driver, DriverError, Graphs, KernelLimit, Limits,
    Module, OrderedMemory, Peers, Recipe, Result,
};

/// In the order of `CUfunc_cache`.
const PREFERENCES: [CachePreference; 4] =
    [CachePreference::None, CachePreference::Shared, CachePreference::L1, CachePreference::Equal];

pub(super) struct CudaDriver {
    pub(super) context: Context,
    pub(super) failed_releases: FailedReleases,
    /// The addresses that it has from the device's pool, and has not freed.
    pooled: Mutex<HashSet<usize>>,
    /// The other contexts that it has asked to reach, and whether that was for their pool.
    pub(super) reached_peers: Mutex<HashSet<(usize, bool)>>,
}

impl CudaDriver {
    pub(super) fn new(context: Context) -> Self {
        Self {
            context,
            failed_releases: FailedReleases::default(),
            pooled: Mutex::default(),
            reached_peers: Mutex::default(),
        }
    }

    pub(super) fn pooled(&self) -> MutexGuard<'_, HashSet<usize>> {
        self.pooled.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Driver for CudaDriver {
    fn raw(&self) -> usize {
        self.context.raw
    }

    fn bind(&self) -> Result<Binding> {
        self.context.lend()
    }

    fn bind_unseen(&self) -> Result<Box<dyn Any>> {
        Ok(Box::new(twice(|| Ok((Relaxed::new()?, self.bind()?)))?))
    }

    fn release(&self) -> Result<()> {
        // Whoever destroyed the context may have used up our reference, so another release could
        // take theirs. A context that has faulted must still be released.
        if let Err(error) = twice(|| self.context.verify())
            && error.class != crate::backend::Class::Fault
        {
            return Err(error);
        }
        let _relaxed = Relaxed::new();
        // SAFETY: this balances the retain in `open`.
        unsafe { cu!(cuDevicePrimaryCtxRelease_v2(self.context.traits.device)) }
    }

    fn keep_failure(&self, released: Result<()>) {
        self.failed_releases.keep(released);
    }

    fn take_failed_releases(&self) -> Vec<DriverError> {
        self.failed_releases.take()
    }

    fn stops_at_fault(&self) -> bool {
        true
    }

    fn free_memory(&self) -> Result<Option<u64>> {
        let (_bound, mut free) = (self.context.bind()?, 0);
        // SAFETY: the pointers are valid to write.
        unsafe { cu!(cuMemGetInfo_v2(&mut free, &mut 0)) }?;
        Ok(Some(free as u64))
    }

    fn build(&self, recipe: &Recipe) -> Result<Box<dyn Module>, BuildFailure> {
        super::module::build(self.context, recipe)
    }

    fn compiler(&self) -> Option<Compiler> {
        super::nvrtc::describe(&self.context.traits)
    }

    fn limits(&self) -> Option<&dyn Limits> {
        Some(self)
    }

    fn ordered_memory(&self) -> Option<&dyn OrderedMemory> {
        self.context.traits.has_pools.then_some(self)
    }

    fn graphs(&self) -> Option<&dyn Graphs> {
        Some(self)
    }

    fn peers(&self) -> Option<&dyn Peers> {
        Some(self)
    }
}

impl Limits for CudaDriver {
    fn limit(&self, limit: KernelLimit) -> Result<usize> {
        let (_bound, mut bytes) = (self.context.bind()?, 0);
        // SAFETY: the pointer is valid to write.
        unsafe { cu!(cuCtxGetLimit(&mut bytes, limit_id(limit))) }?;
        Ok(bytes)
    }

    fn set_limit(&self, limit: KernelLimit, bytes: usize) -> Result<()> {
        let _bound = self.context.bind()?;
        // SAFETY: the call takes only numbers.
        match unsafe { cu!(cuCtxSetLimit(limit_id(limit), bytes)) } {
            Err(error) if error.code == code::INVALID_VALUE => Err(DriverError::invalid(
                "the driver refuses it: the size is too large, or it is the heap's and a kernel \
                 that calls malloc has already run",
            )),
            result => result,
        }
    }

    fn cache_preference(&self) -> Result<CachePreference> {
        let (_bound, mut number) = (self.context.bind()?, 0);
        // SAFETY: the pointer is valid to write.
        unsafe { cu!(cuCtxGetCacheConfig(&mut number)) }?;
        Ok(PREFERENCES.get(number as usize).copied().unwrap_or(CachePreference::None))
    }

    fn set_cache_preference(&self, preference: CachePreference) -> Result<()> {
        let _bound = self.context.bind()?;
        let number = PREFERENCES.iter().position(|&known| known == preference).unwrap_or(0);
        // SAFETY: the call takes only a number.
        unsafe { cu!(cuCtxSetCacheConfig(number as i32)) }
    }
}

fn limit_id(limit: KernelLimit) -> i32 {
    match limit {
        KernelLimit::Heap => value::LIMIT_MALLOC_HEAP_SIZE,
        KernelLimit::Stack => value::LIMIT_STACK_SIZE,
        KernelLimit::Printf => value::LIMIT_PRINTF_FIFO_SIZE,
        KernelLimit::PendingLaunches => value::LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT,
    }
}
