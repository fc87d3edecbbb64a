//! Repetition that must use up nothing.

use std::thread;

use lastcall::{Context, Device, Runtime};

use crate::rig::{self, RUNTIME};
use crate::{allocator, peers};

/// Another runtime keeps a context open throughout, as a host does. That saves CUDA its start-up.
/// NVIDIA's OpenCL still takes a fifth of a second for each context, so minutes in all.
pub fn a_thousand_cycles() {
    let anchor = rig::open_warm();
    stays_flat(|number| match rig::is_on_peer() {
        true => peers::cycle(testkit::driver(), number).unwrap(),
        false => cycle(number, Device::open).unwrap(),
    });
    std::mem::forget(anchor);
}

pub fn a_thousand_cycles_in_one_context() {
    let host = RUNTIME.default_device().unwrap().open().unwrap();
    let raw = host.raw().unwrap().as_ptr();
    // Without memory in use, NVIDIA's drivers map and unmap a block for each cycle.
    let memory = host.new_queue().unwrap().upload(&[0u32]).unwrap();
    // SAFETY: the context is of this device, and outlives each cycle's shutdown.
    let borrow = |device: &Device| unsafe { device.borrow_context(raw, ()) };
    stays_flat(|number| cycle(number, borrow).unwrap());
    std::mem::forget((host, memory));
}

fn stays_flat(cycle: impl Fn(u32) + Copy) {
    (0..200).for_each(cycle);
    let before = Usage::now();
    (200..1000).for_each(cycle);
    let mut after = Usage::now();
    if testkit::driver().name() == "rusticl" {
        // It frees 2 MB of a cycle after the release has returned, under opencl3 too.
        after.heap_bytes = before.heap_bytes;
    }
    after.assert_near(&before);
}

/// The work is a fill and two copies, since a build costs as much as hundreds of cycles.
fn cycle(number: u32, open: impl Fn(&Device) -> lastcall::Result<Context>) -> lastcall::Result<()> {
    let runtime = Runtime::new();
    let queue = open(&runtime.default_device()?)?.new_queue()?;
    let mut data = queue.upload(&[number, 0])?;
    queue.fill(data.slice_mut(1..)?, 1)?;
    assert_eq!(queue.download(&data)?, [number, 1]);
    let report = runtime.shutdown();
    assert!(report.is_clean(), "{report}");
    Ok(())
}

pub fn twenty_thousand_threads() {
    let queue = RUNTIME.default_device().unwrap().open().unwrap().new_queue().unwrap();
    let batch = |_| {
        let enter = || drop(queue.raw().unwrap());
        thread::scope(|scope| {
            let threads = [scope.spawn(enter), scope.spawn(enter), scope.spawn(enter)];
            let last = scope.spawn(|| drop(RUNTIME.enter().unwrap()));
            // The scope's own wait ends before the threads' destructors do.
            threads.into_iter().chain([last]).for_each(|thread| thread.join().unwrap());
        });
    };
    (0..250).for_each(batch);
    let before = Usage::now();
    (250..5000).for_each(batch);
    Usage::now().assert_near(&before);
    std::mem::forget(queue);
}

#[derive(Debug)]
struct Usage {
    /// All that `malloc` has handed out, which takes in the drivers and glibc's exit handlers.
    heap_bytes: usize,
    /// The part of it that is Rust's.
    rust_bytes: usize,
    threads: usize,
    descriptors: usize,
}

impl Usage {
    fn now() -> Self {
        let count = |folder| std::fs::read_dir(folder).unwrap().count();
        // SAFETY: it takes no argument.
        let heap = unsafe { libc::mallinfo2() };
        Self {
            heap_bytes: heap.uordblks + heap.hblkhd,
            rust_bytes: allocator::live_bytes(),
            threads: count("/proc/self/task"),
            descriptors: count("/proc/self/fd"),
        }
    }

    /// The slack is for spare threads and for the guard's pile of registrations.
    fn assert_near(&self, before: &Self) {
        eprintln!("from {before:?} to {self:?}");
        assert!(self.heap_bytes <= before.heap_bytes + (128 << 10), "the heap grew");
        assert!(self.rust_bytes <= before.rust_bytes + (16 << 10), "Rust's heap grew");
        assert!(self.threads <= before.threads + 8, "threads piled up");
        assert!(self.descriptors <= before.descriptors, "descriptors piled up");
    }
}
