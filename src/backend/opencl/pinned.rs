//! Pinned memory. OpenCL pins a buffer that it allocates on the host, and mapping one takes a
//! queue, so each allocation has its own. "Live" is meant as in the `driver` module.

use std::ptr::{null, null_mut};

use opencl3::memory::{CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE};
use opencl3::types::CL_TRUE;

use super::driver::OpenClDriver;
use super::sys::{Object, cl, create};
use crate::backend::{HostMemory, Memory, QueueOptions, Queues, RawMemory, RawQueue, Result};

pub(super) fn alloc(driver: &OpenClDriver, bytes: usize) -> Result<Box<dyn HostMemory>> {
    let queue = driver.new_queue(QueueOptions { is_timed: false, priority: 0 })?;
    let memory = match driver.new_buffer(CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, bytes) {
        Ok(memory) => memory,
        Err(error) => {
            driver.failed_releases.keep(driver.release_queue(queue));
            return Err(error);
        }
    };
    let (on, raw, both) = (queue.0 as Object, memory.0 as Object, CL_MAP_READ | CL_MAP_WRITE);
    // SAFETY: both objects are live, and the range is the whole buffer.
    let address = unsafe {
        create!(
            driver.api,
            clEnqueueMapBuffer(on, raw, CL_TRUE, both, 0, bytes, 0, null(), null_mut())
        )
    };
    match address {
        Ok(address) => {
            Ok(Box::new(PinnedMemory { driver: driver.clone(), queue, memory, address }))
        }
        Err(error) => {
            driver.failed_releases.keep(driver.free(memory));
            driver.failed_releases.keep(driver.release_queue(queue));
            Err(error)
        }
    }
}

struct PinnedMemory {
    driver: OpenClDriver,
    queue: RawQueue,
    memory: RawMemory,
    address: usize,
}

impl HostMemory for PinnedMemory {
    fn as_ptr(&self) -> *mut u8 {
        self.address as *mut u8
    }

    fn release(self: Box<Self>) -> Result<()> {
        let Self { driver, queue, memory, address } = *self;
        let (on, raw, mapped) = (queue.0 as Object, memory.0 as Object, address as Object);
        // SAFETY: both objects are live, and this is the pointer that mapping returned.
        let unmapped = unsafe {
            cl!(driver.api, clEnqueueUnmapMemObject(on, raw, mapped, 0, null(), null_mut()))
        };
        // Every step is taken, so that one failure leaks one object at most.
        unmapped
            .and(driver.finish(&queue))
            .and(driver.free(memory))
            .and(driver.release_queue(queue))
    }
}
