//! An arena: ranges of ranges, halves, casts, views that borrow nothing, and parts.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use lastcall::{Buffer, Grid, Nullable, Slice, View};
use testkit::{Case, case, cases};

use crate::rig::{self, Hold, Rig, WITH_DAMS, churned, refused};

pub fn all() -> Vec<Case> {
    let mut all = cases![
        ranges_nest_and_reborrow,
        one_launch_takes_both_halves,
        halves_that_threads_wrote_are_both_waited_for,
        cast_checks_size_and_alignment,
        copy_within_moves_as_memmove_does,
        views_outlive_their_arena,
        threads_write_parts_at_once,
        recorded_buffer_is_not_split,
        pinned_ranges_are_copied,
        absent_buffer_is_a_null_pointer,
    ];
    let held = [
        case!(read_waits_for_the_half_that_was_not_written_last),
        case!(replay_does_not_end_a_loan),
        case!(part_waits_for_the_whole_and_not_for_its_sibling),
    ];
    all.extend(held.map(|case| case.on(WITH_DAMS)));
    all
}

fn counting(rig: &Rig, len: u32) -> Buffer<u32> {
    rig.queue.upload(&Vec::from_iter(0..len)).unwrap()
}

fn ranges_nest_and_reborrow() {
    let rig = Rig::new();
    let mut data = counting(&rig, 8).with_label("counts");
    let inner = data.slice(2..).unwrap().slice(1..4).unwrap();
    assert_eq!((inner.byte_offset(), rig.queue.download(inner).unwrap()), (12, vec![3, 4, 5]));
    refused(inner.slice(..4), &["\"counts\"", "0..4", "3 elements"]);

    let mut middle = data.slice_mut(2..6).unwrap();
    rig.queue.fill(&mut middle, 9).unwrap();
    rig.queue.fill(middle.slice_mut(3..).unwrap(), 0).unwrap();
    assert_eq!(rig.queue.download(&middle).unwrap(), [9, 9, 9, 0]);
    assert_eq!(rig.queue.download(&data).unwrap(), [0, 1, 9, 9, 9, 0, 6, 7]);
}

fn one_launch_takes_both_halves() {
    let rig = Rig::new();
    let churn = rig.program().kernel("churn").unwrap();
    // The second half of one starts where a sub-buffer can, and that of the other does not.
    for half in [3, 1024] {
        let mut data = counting(&rig, 2 * half);
        let (from, mut to) = data.split_at_mut(half as usize).unwrap();
        // SAFETY: these are the kernel's parameters, and each half has that many elements.
        unsafe { rig.queue.launch(&churn, Grid::threads(half), (&from, &mut to, 2u32, half)) }
            .unwrap();
        let first = Vec::from_iter(0..half);
        assert_eq!(
            rig.queue.download(&data).unwrap(),
            [first.clone(), churned(&first, 2)].concat()
        );
        refused(data.split_at_mut(2 * half as usize + 1), &["out of bounds"]);
    }
}

fn halves_that_threads_wrote_are_both_waited_for() {
    let rig = Rig::new();
    let queues = [(); 2].map(|()| rig.context.new_queue().unwrap());
    for round in 0..200 {
        let mut data = rig.queue.alloc_uninit::<u32>(4096).unwrap();
        let halves: [_; 2] = data.split_at_mut(2048).unwrap().into();
        let start = &Barrier::new(2);
        thread::scope(|scope| {
            for (queue, half) in queues.iter().zip(halves) {
                scope.spawn(move || {
                    start.wait();
                    queue.fill(half, round).unwrap();
                });
            }
        });
        assert!(rig.queue.download(&data).unwrap().iter().all(|&value| value == round));
    }
}

/// A write that is lent stays open, so the other half's write cannot stand for it.
fn read_waits_for_the_half_that_was_not_written_last() {
    let rig = Rig::new();
    let [slow, quick] = [(); 2].map(|()| rig.context.new_queue().unwrap());
    let mut data = rig.queue.alloc_zeroed::<u32>(2).unwrap();
    let mut copy = rig.queue.alloc_zeroed::<u32>(2).unwrap();
    let hold = Hold::new(&rig.context);
    let (left, right) = data.split_at_mut(1).unwrap();
    let lent = left.raw_mut(&slow).unwrap();
    quick.fill(right, 2).unwrap();
    quick.finish().unwrap();
    // This stands for the caller's own work on the left half.
    hold.block(&slow);
    drop(lent);

    rig.queue.copy(&data, &mut copy).unwrap();
    let copied = rig.queue.record().unwrap();
    assert!(!copied.wait_timeout(Duration::from_millis(100)).unwrap());
    drop(hold);
    assert_eq!(rig.queue.download(&copy).unwrap(), [0, 2]);
}

/// A replay borrows nothing, so it can come while the caller still adds work through a raw handle.
fn replay_does_not_end_a_loan() {
    let rig = Rig::new();
    let slow = rig.context.new_queue().unwrap();
    let [mut data, mut copy] = [(); 2].map(|()| rig.queue.alloc_zeroed::<u32>(2).unwrap());
    let mut recorder = rig.context.new_recorder();
    recorder.fill(&mut data, 1).unwrap();
    let (recording, hold) = (recorder.finish().unwrap(), Hold::new(&rig.context));
    let lent = data.raw_mut(&slow).unwrap();
    rig.queue.replay(&recording).unwrap();
    rig.queue.finish().unwrap();
    hold.block(&slow);
    drop(lent);

    rig.queue.copy(&data, &mut copy).unwrap();
    assert!(!rig.queue.record().unwrap().wait_timeout(Duration::from_millis(100)).unwrap());
}

fn cast_checks_size_and_alignment() {
    let rig = Rig::new();
    let mut bytes = rig.queue.alloc_zeroed::<u8>(28).unwrap();
    // OpenCL has a fill for 8 bytes, but not at an offset of 4.
    let pairs = bytes.slice_mut(4..20).unwrap().cast::<[u32; 2]>().unwrap();
    rig.queue.fill(pairs, [1, 2]).unwrap();
    refused(bytes.slice(..6).unwrap().cast::<u32>(), &["6 bytes", "u32"]);
    refused(bytes.slice(2..6).unwrap().cast::<u32>(), &["byte 2", "aligned to 4"]);
    refused(Slice::from(&bytes).cast::<()>(), &["no whole number"]);

    let (_, bytes) = bytes.cast::<u64>().unwrap_err();
    let words = bytes.cast::<u32>().unwrap();
    assert_eq!(rig.queue.download(&words).unwrap(), [0, 1, 2, 1, 2, 0, 0]);
}

fn copy_within_moves_as_memmove_does() {
    let rig = Rig::new();
    for (from, to) in [(0..3, 5), (0..6, 2), (2..8, 0), (1..4, 1), (4..4, 8)] {
        let (mut data, mut expected) = (counting(&rig, 8), Vec::from_iter(0..8));
        rig.queue.copy_within(&mut data, from.clone(), to).unwrap();
        expected.copy_within(from, to);
        assert_eq!(rig.queue.download(&data).unwrap(), expected);
    }
    refused(rig.queue.copy_within(&mut counting(&rig, 8), 0..4, 5), &["5..9"]);
}

fn views_outlive_their_arena() {
    struct Layer {
        weights: View<u32>,
    }
    let rig = Rig::new();
    let arena = counting(&rig, 2048).cast::<u8>().unwrap().into_view();
    let layer = Layer { weights: arena.view(4096..4104).unwrap().cast().unwrap() };
    drop(arena);
    assert!(rig.runtime.collect());

    let churn = rig.program().kernel("churn").unwrap();
    let mut out = rig.queue.alloc_zeroed::<u32>(2).unwrap();
    // SAFETY: these are the kernel's parameters, and both have two elements.
    unsafe { rig.queue.launch(&churn, Grid::threads(2), (&layer.weights, &mut out, 0u32, 2u32)) }
        .unwrap();
    assert_eq!(rig.queue.download(&out).unwrap(), [1024, 1025]);

    let whole = layer.weights.slice(..).unwrap().raw(&rig.queue).unwrap();
    let second = layer.weights.slice(1..).unwrap().raw(&rig.queue).unwrap();
    assert_eq!(
        second.as_u64() + second.offset() as u64,
        whole.as_u64() + whole.offset() as u64 + 4
    );
    assert_eq!(whole.offset(), if rig.is_cuda() { 0 } else { 4096 });
}

fn threads_write_parts_at_once() {
    let rig = Rig::new();
    let program = rig.program();
    let mut first = counting(&rig, 3072);
    let mut second = first.split_off(1024).unwrap();
    let third = second.split_off(1001).unwrap();
    let workers =
        [(first, 0..1024), (second, 1024..2025), (third, 2025..3072)].map(|(mut part, at)| {
            let (queue, program) = (rig.context.new_queue().unwrap(), program.clone());
            thread::spawn(move || {
                (0..5).for_each(|_| rig::add(&queue, &program, &mut part, 2).unwrap());
                assert_eq!(queue.download(&part).unwrap(), Vec::from_iter(at.map(|at| at + 10)));
            })
        });
    workers.into_iter().for_each(|worker| worker.join().unwrap());
    assert!(rig.runtime.collect());
    assert!(rig.runtime.snapshot().nodes().iter().all(|node| !node.kind().contains("buffer")));
}

fn part_waits_for_the_whole_and_not_for_its_sibling() {
    let rig = Rig::new();
    let other = rig.context.new_queue().unwrap();
    let mut data = rig.queue.alloc_zeroed::<u32>(4).unwrap();
    let hold = Hold::new(&rig.context);
    hold.block(&rig.queue);
    rig.queue.fill(&mut data, 1).unwrap();
    let mut tail = data.split_off(2).unwrap();
    other.fill(tail.slice_mut(1..).unwrap(), 2).unwrap();
    assert!(!other.record().unwrap().wait_timeout(Duration::from_millis(100)).unwrap());
    drop(hold);
    rig.queue.finish().unwrap();

    let hold = Hold::new(&rig.context);
    hold.block(&rig.queue);
    rig.queue.fill(&mut data, 3).unwrap();
    assert_eq!(other.download(&tail).unwrap(), [1, 2]);
    hold.assert_holds();
}

fn recorded_buffer_is_not_split() {
    let rig = Rig::new();
    let mut data = counting(&rig, 4);
    let mut tail = data.split_off(2).unwrap();
    let mut recorder = rig.context.new_recorder();
    recorder.copy(&data, &mut tail).unwrap();
    refused(tail.split_off(1), &["recorder"]);
    rig.queue.replay(&recorder.finish().unwrap()).unwrap();
    assert_eq!(rig.queue.download(&tail).unwrap(), [0, 1]);
}

fn pinned_ranges_are_copied() {
    let rig = Rig::new();
    let mut host = rig.context.alloc_pinned::<u32>(6).unwrap();
    host.write().unwrap().copy_from_slice(&[1, 2, 3, 4, 5, 6]);
    let mut data = rig.queue.alloc_zeroed::<u32>(2).unwrap();
    let host = rig.queue.write_range_async(&mut data, host, 1..3).unwrap().wait().unwrap();
    let failed = rig.queue.read_range_async(&data, host, 5..7).unwrap_err();
    assert!(failed.to_string().contains("5..7"), "{failed}");
    let transfer = rig.queue.read_range_async(&data, failed.host.unwrap(), 4..).unwrap();
    assert_eq!(*transfer.wait().unwrap().read().unwrap(), [1, 2, 3, 4, 2, 3]);
}

fn absent_buffer_is_a_null_pointer() {
    let rig = Rig::new();
    let text = "KERNEL pick(GLOBAL unsigned *to, GLOBAL const unsigned *from) { *to += from ? *from : 100; }";
    let program = rig.context.build(rig::source(&format!("{}{text}", rig::KERNELS))).unwrap();
    let pick = program.kernel("pick").unwrap();
    let (mut sum, seven) = (counting(&rig, 1), rig.queue.upload(&[7u32]).unwrap());
    for from in [Some(&seven), None, Some(&seven)] {
        // SAFETY: these are the kernel's parameters, and it checks the second for null.
        unsafe { rig.queue.launch(&pick, Grid::exact(1), (&mut sum, Nullable(from))) }.unwrap();
    }
    assert_eq!(rig.queue.download(&sum).unwrap(), [114]);
}
