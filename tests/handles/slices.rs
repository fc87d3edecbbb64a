//! Ranges of buffers as a kernel's arguments, which OpenCL has as sub-buffers or as copies.

use std::sync::Mutex;

use lastcall::{Buffer, Grid, Kernel, Limit, Queue, SliceMut};
use testkit::{Case, DoorEvent, DoorLog, case, cases};

use crate::rig::{self, Rig};

/// In elements. Every driver can start a sub-buffer at a multiple of this.
const ALIGNED: usize = 1024;

pub fn all() -> Vec<Case> {
    let mut all = cases![
        launches_alternate_between_a_slice_and_its_buffer,
        threads_read_slices_of_one_buffer_on_their_own_queues,
        slice_that_must_be_copied_is_warned_of_once_or_refused,
    ];
    all.extend([
        case!(sub_buffers_are_few_and_last_as_long_as_their_buffer).opencl(),
        case!(borrowed_memory_gets_no_sub_buffer).opencl(),
    ]);
    all
}

fn increment(queue: &Queue, add: &Kernel, data: SliceMut<'_, u32>) {
    let len = data.len() as u32;
    // SAFETY: these are the kernel's parameters, and it stays within `len` elements.
    unsafe { queue.launch(add, Grid::threads(len), (data, 1u32, len)) }.unwrap();
}

/// Oclgrind interprets its kernels.
fn rounds() -> u32 {
    if testkit::driver().name() == "oclgrind" { 20 } else { 1000 }
}

/// How many sub-buffers were made, and how many of them are released.
fn sub_buffers() -> (usize, usize) {
    let mut memory = Vec::new();
    let mut made = Vec::new();
    let mut released = 0;
    for (_, event) in DoorLog::current().events {
        match event {
            DoorEvent::Create { id, parent, .. } if memory.contains(&parent) => made.push(id),
            DoorEvent::Create { id, kind, .. } if kind == "memory" => memory.push(id),
            DoorEvent::Release { id, .. } if made.contains(&id) => released += 1,
            _ => {}
        }
    }
    (made.len(), released)
}

fn launches_alternate_between_a_slice_and_its_buffer() {
    let rig = Rig::new();
    let add = rig.program().kernel("add").unwrap();
    let mut data = rig.queue.alloc_zeroed::<u32>(ALIGNED + 64).unwrap();
    for round in 1..=rounds() {
        increment(&rig.queue, &add, data.slice_mut(ALIGNED..ALIGNED + 32).unwrap());
        increment(&rig.queue, &add, (&mut data).into());
        if round % 16 == 0 {
            rig.queue.finish().unwrap();
        }
    }
    let mut expected = vec![rounds(); data.len()];
    expected[ALIGNED..ALIGNED + 32].fill(2 * rounds());
    assert_eq!(rig.queue.download(&data).unwrap(), expected);
    rig.assert_clean_shutdown();
}

fn threads_read_slices_of_one_buffer_on_their_own_queues() {
    let rig = Rig::new();
    let churn = rig.program().kernel("churn").unwrap();
    let values: Vec<u32> = (0..16 * ALIGNED as u32).collect();
    let queues = [(); 4].map(|()| rig.context.new_queue().unwrap());
    let read = |queue: &Queue, from: &Buffer<u32>, thread: usize| {
        let mut to = queue.alloc_zeroed::<u32>(8).unwrap();
        for step in 0..25 {
            // The slices overlap, and some start where the buffer does.
            let start = (step * 3 + thread) % 14 * ALIGNED;
            let slice = from.slice(start..start + 8 + step * 61).unwrap();
            // SAFETY: these are the kernel's parameters, and it stays within 8 elements of each.
            unsafe { queue.launch(&churn, Grid::threads(8), (slice, &mut to, 1u32, 8u32)) }
                .unwrap();
            if step % 5 == 4 {
                assert_eq!(queue.download(&to).unwrap(), rig::churned(&values[start..][..8], 1));
            }
        }
    };
    // Each buffer is released while the threads are at work on the next.
    for _ in 0..rounds().div_ceil(50) {
        let from = &rig.queue.upload(&values).unwrap();
        std::thread::scope(|scope| {
            for (thread, queue) in queues.iter().enumerate() {
                scope.spawn(move || read(queue, from, thread));
            }
        });
    }
    rig.assert_clean_shutdown();
}

fn slice_that_must_be_copied_is_warned_of_once_or_refused() {
    static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());
    struct Logger;
    impl log::Log for Logger {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }
        fn log(&self, record: &log::Record) {
            WARNINGS.lock().unwrap().push(record.args().to_string());
        }
        fn flush(&self) {}
    }
    let rig = Rig::new();
    let add = rig.program().kernel("add").unwrap();
    log::set_logger(&Logger).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    let mut data = rig.queue.alloc_zeroed::<u32>(ALIGNED + 2).unwrap();
    let alignment = rig.context.device().slice_alignment();
    let is_copied =
        |start: usize| start > 0 && alignment.is_none_or(|step| !(start * 4).is_multiple_of(step));
    assert_eq!(is_copied(1), !rig.is_cuda());

    rig.context.set_limit(Limit::SliceCopyBytes, 7).unwrap();
    for start in [0, 1, ALIGNED] {
        let slice = data.slice_mut(start..start + 2).unwrap();
        // SAFETY: these are the kernel's parameters, and it stays within two elements.
        let launched = unsafe { rig.queue.launch(&add, Grid::threads(2), (slice, 0u32, 2u32)) };
        if is_copied(start) {
            rig::refused(launched, &["8 bytes", "must be copied", "SliceCopyBytes"]);
        } else {
            launched.unwrap();
        }
    }
    assert!(WARNINGS.lock().unwrap().is_empty());

    for _ in 0..3 {
        increment(&rig.queue, &add, data.slice_mut(1..2).unwrap());
    }
    assert_eq!(rig.queue.download(data.slice(..3).unwrap()).unwrap(), [0, 3, 0]);
    let warnings = WARNINGS.lock().unwrap();
    assert_eq!(warnings.len(), usize::from(is_copied(1)), "{warnings:?}");
    assert!(warnings.iter().all(|warning| warning.contains("4 bytes at byte 4")));
}

fn sub_buffers_are_few_and_last_as_long_as_their_buffer() {
    const SLICES: usize = 1100;
    let rig = Rig::new();
    let add = rig.program().kernel("add").unwrap();
    let mut data = rig.queue.alloc_zeroed::<u32>((SLICES + 1) * ALIGNED).unwrap();
    for start in (1..=SLICES).chain(1..=10).map(|slice| slice * ALIGNED) {
        increment(&rig.queue, &add, data.slice_mut(start..=start).unwrap());
    }
    let firsts: Vec<_> = rig.queue.download(&data).unwrap().into_iter().step_by(ALIGNED).collect();
    assert_eq!(firsts, [vec![0], vec![2; 10], vec![1; SLICES - 10]].concat());

    rig.runtime.collect();
    let most = if matches!(testkit::driver().name(), "pocl7" | "nvidia-opencl") { 0 } else { 1024 };
    assert_eq!(sub_buffers(), (most, 0));
    rig.assert_clean_shutdown();
}

fn borrowed_memory_gets_no_sub_buffer() {
    let rig = Rig::new();
    let add = rig.program().kernel("add").unwrap();
    let mut data = rig.queue.alloc_zeroed::<u32>(ALIGNED + 2).unwrap();
    let raw = data.raw_mut(&rig.queue).unwrap().as_u64();
    // SAFETY: `data` is released only at shutdown, after the work, and both use the one queue.
    let mut borrowed = unsafe { rig.context.borrow_buffer::<u32>(raw, data.len(), ()) }.unwrap();
    increment(&rig.queue, &add, borrowed.slice_mut(ALIGNED..=ALIGNED).unwrap());
    assert_eq!(rig.queue.download(data.slice(ALIGNED - 1..).unwrap()).unwrap(), [0, 1, 0]);
    assert_eq!(sub_buffers(), (0, 0));
    rig.assert_clean_shutdown();
}
