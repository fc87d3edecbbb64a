//! Unified memory, and buffers in the host's hands.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use lastcall::{Buffer, ErrorKind, Feature, Grid, Runtime};
use testkit::{Case, case, cases};

use crate::rig::{self, Rig, churned, refused};

pub fn all() -> Vec<Case> {
    let mut all = cases![
        mapping_waits_for_other_queues,
        kernel_follows_the_hosts_pointers,
        kernel_gets_a_slice_of_unified_memory_in_place,
        readers_map_one_range_at_once,
        ordinary_buffer_is_mapped_on_opencl_alone,
        replay_is_refused_while_its_buffer_is_mapped,
        shutdown_leaves_mapped_memory_alone,
        unified_memory_is_refused_past_the_devices,
    ];
    // The guard would wait for the forgotten passes until its deadline.
    let forgetful = case!(memory_with_a_forgotten_mapping_is_not_reused);
    all.push(forgetful.on(&["pocl"]).env("LASTCALL_EXIT", "off"));
    all.push(case!(part_is_mapped_apart_from_its_sibling).opencl());
    #[cfg(unix)]
    all.push(case!(forked_child_unmaps_nothing).on(&["pocl"]));
    all
}

/// A buffer that this driver can map.
fn mappable(rig: &Rig, len: usize) -> Buffer<u32> {
    match rig.context.device().supports(Feature::UnifiedMemory) {
        true => rig.queue.alloc_unified(len).unwrap(),
        false => rig.queue.alloc_zeroed(len).unwrap(),
    }
}

fn mapping_waits_for_other_queues() {
    let rig = Rig::new();
    let (program, other) = (rig.program(), rig.context.new_queue().unwrap());
    let (mut from, mut to) = (mappable(&rig, 64), mappable(&rig, 64));
    assert_eq!(*rig.queue.map(&to).unwrap(), [0; 64]);
    for round in 0..3 {
        let values = Vec::from_iter(round..round + 64);
        rig.queue.map_mut(&mut from).unwrap().copy_from_slice(&values);
        rig::churn(&other, &program, &from, &mut to, rig.rounds());
        // The kernel is still reading what this overwrites.
        let mut mapped = rig.queue.map_mut(&mut from).unwrap();
        mapped.fill(0);
        mapped.unmap().unwrap();
        let tail = rig.queue.map(to.slice(3..).unwrap()).unwrap();
        assert_eq!(*tail, churned(&values[3..], rig.rounds()));
    }
    assert!(rig.queue.map(to.slice(..0).unwrap()).unwrap().is_empty());
}

fn kernel_follows_the_hosts_pointers() {
    const TEXT: &str = "KERNEL follow(GLOBAL size_t *list) {
        for (size_t at = list[0]; at; at = ((GLOBAL size_t *)at)[0]) list[1] += ((GLOBAL size_t *)at)[1];
    }";
    let rig = Rig::new();
    if !rig.has(Feature::UnifiedMemory, || rig.queue.alloc_unified::<u8>(1)) {
        return;
    }
    let program = rig.context.build(rig::source(&format!("{}{TEXT}", rig::KERNELS))).unwrap();
    let mut list = rig.queue.alloc_unified::<[usize; 2]>(3).unwrap();
    let mut nodes = rig.queue.map_mut(&mut list).unwrap();
    let address = |index: usize| nodes[index].as_ptr().addr();
    let linked = [[address(2), 0], [0, 5], [address(1), 30]];
    nodes.copy_from_slice(&linked);
    drop(nodes);
    // SAFETY: the kernel takes one buffer, whose pointers all lead into it.
    unsafe { rig.queue.launch(&program.kernel("follow").unwrap(), Grid::exact(1), (&mut list,)) }
        .unwrap();
    assert_eq!(rig.queue.map(&list).unwrap()[0][1], 35);
    let part = list.split_off(1).unwrap();
    assert_eq!(*rig.queue.map(&part).unwrap(), linked[1..]);
}

/// The kernel alternates between unified and ordinary memory, which NVIDIA's OpenCL minds.
fn kernel_gets_a_slice_of_unified_memory_in_place() {
    const TEXT: &str = "KERNEL locate(GLOBAL size_t *own) { *own = (size_t)own; }";
    let rig = Rig::new();
    if !rig.has(Feature::UnifiedMemory, || rig.queue.alloc_unified::<u8>(1)) {
        return;
    }
    let program = rig.context.build(rig::source(&format!("{}{TEXT}", rig::KERNELS))).unwrap();
    let kernel = program.kernel("locate").unwrap();
    let mut ordinary = rig.queue.alloc_zeroed::<usize>(1).unwrap();
    for start in [0, 1, 512] {
        let mut part = rig.queue.alloc_unified::<usize>(1024).unwrap().split_off(start).unwrap();
        let mut recorder = rig.context.new_recorder();
        // SAFETY: the kernel writes the first element of its one buffer.
        unsafe {
            rig.queue.launch(&kernel, Grid::exact(1), (&mut part,)).unwrap();
            rig.queue.launch(&kernel, Grid::exact(1), (&mut ordinary,)).unwrap();
            recorder.launch(&kernel, Grid::exact(1), (part.slice_mut(1..).unwrap(),)).unwrap();
        }
        rig.queue.replay(&recorder.finish().unwrap()).unwrap();
        let mapped = rig.queue.map(&part).unwrap();
        assert_eq!(mapped[..2], [0, 1].map(|at| (&raw const mapped[at]).addr()));
    }
}

fn readers_map_one_range_at_once() {
    let rig = Rig::new();
    let (mut data, values) = (mappable(&rig, 2048), Vec::from_iter(0..2048));
    rig.queue.write(&mut data, &values).unwrap();
    let mut all =
        Vec::from([8, 8, 2048, 4].map(|end| rig.queue.map(data.slice(..end).unwrap()).unwrap()));
    while !all.is_empty() {
        assert!(all.iter().all(|mapped| **mapped == values[..mapped.len()]));
        all.remove(0);
    }
    rig.assert_clean_shutdown();
}

/// OpenCL forbids writing a buffer while any of it is mapped. Drivers let that pass, so the
/// addresses show that the host has a copy.
fn part_is_mapped_apart_from_its_sibling() {
    let rig = Rig::new();
    let mut head = rig.queue.upload(&[1u32, 2, 3, 4]).unwrap();
    let mut tail = head.split_off(2).unwrap();
    let mut mapped = rig.queue.map_mut(&mut tail).unwrap();
    rig::add(&rig.queue, &rig.program(), &mut head, 10).unwrap();
    let sibling = rig.queue.map(&head).unwrap();
    assert_eq!(*sibling, [11, 12]);
    assert_ne!(sibling.as_ptr_range().end, mapped.as_ptr());
    mapped[1] += 5;
    drop((mapped, sibling));
    assert_eq!(rig.context.new_queue().unwrap().download(&tail).unwrap(), [3, 9]);
    rig.assert_clean_shutdown();
}

fn ordinary_buffer_is_mapped_on_opencl_alone() {
    let rig = Rig::new();
    let mut data = rig.queue.upload(&[1u32, 2, 3]).unwrap().with_label("plain");
    if rig.is_cuda() {
        let error = refused(rig.queue.map(&data), &["\"plain\"", "alloc_unified"]);
        return assert_eq!(error.kind(), ErrorKind::Unsupported);
    }
    rig.queue.map_mut(data.slice_mut(1..).unwrap()).unwrap()[1] = 9;
    assert_eq!(rig.context.new_queue().unwrap().download(&data).unwrap(), [1, 2, 9]);
}

fn replay_is_refused_while_its_buffer_is_mapped() {
    let rig = Rig::new();
    let mut data = mappable(&rig, 2);
    let mut recorder = rig.context.new_recorder();
    recorder.fill(&mut data, 4).unwrap();
    let recording = recorder.finish().unwrap();
    let mapped = rig.queue.map(&data).unwrap();
    refused(rig.queue.replay(&recording), &["is mapped"]);
    assert_eq!(*mapped, [0, 0]);
    drop(mapped);
    rig.context.new_queue().unwrap().replay(&recording).unwrap();
    assert_eq!(*rig.queue.map(&data).unwrap(), [4, 4]);
}

fn shutdown_leaves_mapped_memory_alone() {
    let rig = Rig::in_runtime(Runtime::builder().deadline(rig::PATIENCE).build());
    let mut data = mappable(&rig, 1024);
    let mut mapped = rig.queue.map_mut(&mut data).unwrap();
    let (runtime, (send, reports)) = (rig.runtime.clone(), mpsc::channel());
    thread::spawn(move || send.send(runtime.shutdown()));
    assert!(reports.recv_timeout(Duration::from_millis(100)).is_err());
    mapped.fill(1);
    drop(mapped);
    let report = reports.recv().unwrap();
    assert!(report.is_clean(), "{report}");
    assert_eq!(rig.queue.map(&data).unwrap_err().kind(), ErrorKind::ShutDown);
}

fn unified_memory_is_refused_past_the_devices() {
    let rig = Rig::new();
    let too_much = rig.context.device().max_allocation() as usize + 1;
    if rig.has(Feature::UnifiedMemory, || rig.queue.alloc_unified::<u8>(1)) {
        refused(rig.queue.alloc_unified::<u8>(too_much), &["out of memory", "at most"]);
        assert!(rig.queue.alloc_unified::<u8>(0).unwrap().is_empty());
    }
}

fn memory_with_a_forgotten_mapping_is_not_reused() {
    let rig = Rig::new();
    let mut whole = rig.queue.alloc_zeroed::<u32>(2048).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| std::mem::forget(rig.queue.map_mut(&mut whole).unwrap()));
    });
    drop(whole);
    assert_eq!(rig.context.cached_bytes().unwrap(), 0);
    let runtime = rig.runtime.clone();
    drop(rig);
    assert!(runtime.collect());
}

/// The door aborts a child that calls the driver.
#[cfg(unix)]
fn forked_child_unmaps_nothing() {
    let rig = Rig::new();
    let data = rig.queue.alloc_zeroed::<u32>(2).unwrap();
    let borrows = (rig.queue.map(&data).unwrap(), rig.queue.read_with_opencl3(&data).unwrap());
    let mut status = -1;
    // SAFETY: the child only drops the borrows, and ends without any exit handler.
    unsafe {
        if libc::fork() == 0 {
            drop(borrows);
            libc::_exit(0);
        }
        libc::wait(&mut status);
    }
    assert_eq!(status, 0);
}
