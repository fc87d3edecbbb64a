//! Mappings of shared virtual memory. "Live" is meant as in the `driver` module.
//!
//! An unmap names only an address, and NVIDIA's driver keeps one mapping for each. So no two of the
//! driver's start at one address. A reader that finds its start taken shares that range, and goes
//! on from its end. A writer has its range to itself.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::{MutexGuard, PoisonError};

use opencl3::memory::CL_MAP_READ;
use opencl3::types::CL_FALSE;

use super::driver::{MappedRange, OpenClDriver};
use super::sys::{Object, cl};
use crate::backend::{DriverError, Events, RawQueue, Result};

impl OpenClDriver {
    fn mapped(&self) -> MutexGuard<'_, HashMap<usize, MappedRange>> {
        self.mapped.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// # Safety
    ///
    /// As for [`SpecialMemory::map`](crate::backend::SpecialMemory::map).
    pub(super) unsafe fn map_shared(
        &self,
        queue: &RawQueue,
        range: Range<usize>,
        flags: u64,
    ) -> Result<()> {
        let mut at = range.start;
        while at < range.end {
            // SAFETY: the contract is the caller's.
            at += unsafe { self.map_next(queue, at, range.end - at, flags) }.inspect_err(|_| {
                self.failed_releases.keep(self.unmap_shared(queue, range.start..at));
            })?;
        }
        Ok(())
    }

    /// Maps or shares the range that starts `at`, and returns its length.
    ///
    /// # Safety
    ///
    /// As for [`Self::map_shared`].
    unsafe fn map_next(
        &self,
        queue: &RawQueue,
        at: usize,
        bytes: usize,
        flags: u64,
    ) -> Result<usize> {
        match self.mapped().entry(at) {
            Entry::Occupied(_) if flags != CL_MAP_READ => {
                Err(DriverError::invalid("an earlier mapping of it was forgotten"))
            }
            Entry::Occupied(taken) => {
                let taken = taken.into_mut();
                self.wait_on_device(queue, &taken.command)?;
                taken.users += 1;
                Ok(taken.bytes)
            }
            Entry::Vacant(free) => {
                let (on, start) = (queue.0 as Object, at as Object);
                // SAFETY: the queue is live, and the caller vouches for the range.
                let command = self.submit_with_event(queue, |event| unsafe {
                    cl!(
                        self.api,
                        clEnqueueSVMMap(on, CL_FALSE, flags, start, bytes, 0, null(), event)
                    )
                })?;
                free.insert(MappedRange { bytes, users: 1, command });
                Ok(bytes)
            }
        }
    }

    /// Gives back what [`Self::map_shared`] took for this range.
    pub(super) fn unmap_shared(&self, queue: &RawQueue, range: Range<usize>) -> Result<()> {
        let mut mapped = self.mapped();
        let mut outcome = Ok(());
        let mut at = range.start;
        while at < range.end
            && let Entry::Occupied(mut taken) = mapped.entry(at)
        {
            let (on, start) = (queue.0 as Object, at as Object);
            at += taken.get().bytes;
            taken.get_mut().users -= 1;
            if taken.get().users == 0 {
                self.discard_event(taken.remove().command);
                // SAFETY: the queue is live, and the driver has a mapping that starts there.
                let unmapped =
                    unsafe { cl!(self.api, clEnqueueSVMUnmap(on, start, 0, null(), null_mut())) };
                outcome = outcome.and(self.submitted(queue, unmapped));
            }
        }
        outcome
    }

    /// For the release of an allocation, whose addresses the next one may get.
    pub(super) fn forget_maps(&self, allocation: Range<usize>) {
        for (_, forgotten) in self.mapped().extract_if(|start, _| allocation.contains(start)) {
            self.discard_event(forgotten.command);
        }
    }
}
