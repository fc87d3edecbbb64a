//! Other code resets the CUDA devices between spells of the model's operations. The old handles
//! must answer that their context is lost, leave the new objects alone, and leak no memory.
//!
//! No call may run during a reset, so there is one thread, and no operation that has a callback.

use std::ptr;

use cudarc::driver::sys as cu;
use lastcall::{ErrorKind, Runtime};

use crate::worker::Worker;
use crate::world::{BUFFERS, CONTEXTS, DOWNLOADS, RUNTIMES, SHARED_BUFFERS};

fn uses_only_its_thread(operation: &str) -> bool {
    ["buffers", "kinds", "launches", "mappings", "recordings"]
        .iter()
        .any(|it| operation.starts_with(it))
        && !operation.ends_with("open_exported")
}

fn collect() {
    for root in RUNTIMES.lock().unwrap().iter() {
        assert!(root.runtime.collect());
    }
}

pub fn run(seed: u64) {
    let mut worker = Worker::new(seed, false);
    let mut devices = Runtime::new().devices().unwrap();
    devices.retain(|device| device.backend() == lastcall::Backend::Cuda);
    let mut stale = None;
    for _ in 0..3 {
        for step in 0..120 {
            assert!(worker.step_among(uses_only_its_thread));
            if step == 60 {
                drop(stale.take());
            }
        }
        collect();
        // This one is in the cache at the reset.
        let queue = worker.context().unwrap().queue(&mut worker.random);
        drop(queue.alloc_zeroed::<u8>(1 << 20).unwrap());
        for device in &devices {
            // SAFETY: no call is running, and the library is meant to survive this.
            unsafe { cu::cuDevicePrimaryCtxReset_v2(device.raw() as _) }.result().unwrap();
        }
        let buffers = BUFFERS.take_all();
        for data in buffers.iter().filter(|data| data.len() > 0 && worker.random.one_in(4)) {
            let error = data.home.context.new_queue().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ContextLost, "{error}");
        }
        stale =
            Some((buffers, CONTEXTS.take_all(), SHARED_BUFFERS.take_all(), DOWNLOADS.take_all()));
    }
    drop(stale);
    collect();

    for device in &devices {
        let (mut pool, mut bytes) = (ptr::null_mut(), u64::MAX);
        let held = cu::CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
        // A pool gives memory back at a wait. Its count of the bytes in use is wrong after a reset.
        let queue = device.open().unwrap().new_queue().unwrap();
        queue.finish().unwrap();
        // SAFETY: the pointers are valid to write.
        unsafe {
            cu::cuDeviceGetMemPool(&mut pool, device.raw() as _).result().unwrap();
            cu::cuMemPoolGetAttribute(pool, held, (&raw mut bytes).cast()).result().unwrap();
        }
        assert_eq!(bytes, 0, "memory of {device} has leaked");
    }
}
