//! Commands that are recorded once and replayed.

use std::fmt::Debug;
use std::sync::mpsc;
use std::time::Duration;

use lastcall::testing::LeakTest;
use lastcall::{Buffer, Error, Grid, Local, Plain, Recorder, Recording, Rect};
use testkit::{Case, DoorLog, case, cases};

use super::buffers::Padded;
use crate::rig::{self, Hold, Rig, refused};

pub fn all() -> Vec<Case> {
    let mut all = cases![
        commands_run_in_order_at_each_replay_and_not_before,
        slices_and_every_size_of_fill_are_recorded,
        recording_keeps_what_it_uses_and_then_lets_go,
        refused_command_is_not_recorded,
        threads_replay_one_recording,
        racing_replays_of_a_copied_slice_lose_no_write,
        recorder_and_recording_outlive_a_shutdown,
    ];
    all.push(case!(replay_never_comes_within_a_call_of_many_commands).on(rig::WITH_DAMS));
    all.push(case!(replay_is_ordered_against_other_queues).on(rig::WITH_DAMS));
    all.push(case!(recording_may_be_dropped_while_it_runs).on(rig::WITH_DAMS));
    all.push(case!(cuda_replays_one_graph).on(&["standin"]).env("DOOR_FAIL_NTH", "0"));
    all
}

fn record_add(rig: &Rig, recorder: &mut Recorder, data: lastcall::SliceMut<'_, u32>, amount: u32) {
    let add = rig.program().kernel("add").unwrap();
    let len = data.len() as u32;
    // SAFETY: these are the kernel's parameters, and it stays within `len` elements.
    unsafe { recorder.launch(&add, Grid::threads(len), (data, amount, len)) }.unwrap();
}

fn racing_replays_of_a_copied_slice_lose_no_write() {
    let rig = Rig::new();
    let mut data = rig.queue.alloc_zeroed::<u32>(2).unwrap();
    let recordings = [(); 2].map(|()| {
        let mut recorder = rig.context.new_recorder();
        record_add(&rig, &mut recorder, data.slice_mut(1..).unwrap(), 1);
        recorder.finish().unwrap()
    });
    let other = rig.context.new_queue().unwrap();
    std::thread::scope(|scope| {
        for (queue, recording) in [(&rig.queue, 0), (&rig.queue, 0), (&other, 1)] {
            let recording = &recordings[recording];
            scope.spawn(move || (0..300).for_each(|_| queue.replay(recording).unwrap()));
        }
    });
    assert_eq!(rig.queue.download(&data).unwrap(), [0, 900]);
}

/// Runs `call` on ones, while another thread keeps zeroing the first `zeroed` of them. The ends of
/// what it returns must be the same.
fn race_with_replays<T: Plain + PartialEq + Debug>(
    rig: &Rig,
    (len, zeroed): (usize, usize),
    [zero, one]: [T; 2],
    call: impl Fn(&mut Buffer<T>) -> Vec<T>,
) {
    let mut data = rig.queue.upload(&vec![one; len]).unwrap();
    let mut recorder = rig.context.new_recorder();
    recorder.fill(data.slice_mut(..zeroed).unwrap(), zero).unwrap();
    let (recording, queue) = (recorder.finish().unwrap(), rig.context.new_queue().unwrap());
    let (running, stop) = mpsc::channel::<()>();
    std::thread::scope(move |scope| {
        let _running = running;
        scope.spawn(move || {
            while stop.try_recv() == Err(mpsc::TryRecvError::Empty) {
                queue.replay(&recording).and_then(|()| queue.finish()).unwrap();
            }
        });
        for _ in 0..if len > 64 { 20 } else { 500 } {
            rig.queue.fill(&mut data, one).unwrap();
            let found = call(&mut data);
            assert_eq!(found.first(), found.last());
        }
    });
}

fn replay_never_comes_within_a_call_of_many_commands() {
    const LONG: usize = (8 << 20) / 4;
    let (rig, other) = (Rig::new(), Rig::new());
    let (queue, ones) = (&rig.queue, vec![1u32; LONG]);
    let foreign = other.queue.upload(&ones).unwrap();
    let race = |len, call: &dyn Fn(&mut Buffer<u32>) -> lastcall::Result<()>| {
        race_with_replays(&rig, (len, len), [0, 1], |data| {
            call(data).and_then(|()| queue.download(&*data)).unwrap()
        });
    };
    race(LONG, &|data| queue.write_nowait(data, &ones));
    race(LONG, &|data| queue.copy(&foreign, data));
    race(3, &|data| queue.copy_within(data, ..2, 1));
    race(2, &|data| {
        let (from, to) = data.split_at_mut(1)?;
        queue.copy_rect(&from, Rect::sized(1), to, Rect::sized(1))
    });
    race_with_replays(&rig, (LONG, LONG), [0u32, 1], |data| {
        other.queue.download(&other.queue.import(&*data).unwrap()).unwrap()
    });
    // No driver has a fill for this size. A replay within it would leave a second zero.
    race_with_replays(&rig, (64, 1), [[0u32; 3], [1, 2, 3]], |data| {
        [vec![[1, 2, 3]], queue.download(data.slice(32..33).unwrap()).unwrap()].concat()
    });
}

/// A recording that adds 1 to `data`.
fn increment(rig: &Rig, data: &mut Buffer<u32>) -> Recording {
    let mut recorder = rig.context.new_recorder();
    record_add(rig, &mut recorder, data.into(), 1);
    recorder.finish().unwrap()
}

fn commands_run_in_order_at_each_replay_and_not_before() {
    let rig = Rig::new();
    let sum = rig.program().kernel("sum_groups").unwrap();
    let [mut input, mut work] = [(); 2].map(|()| rig.queue.alloc_zeroed::<u32>(4).unwrap());
    let mut sums = rig.queue.upload(&[7u32; 3]).unwrap();
    let mut recorder = rig.context.new_recorder();
    recorder.fill(&mut sums, 0x0102_0304).unwrap();
    recorder.copy(&input, &mut work).unwrap();
    record_add(&rig, &mut recorder, (&mut work).into(), 10);
    // SAFETY: these are the kernel's parameters, with an input for each thread and a sum for each group.
    unsafe { recorder.launch(&sum, Grid::groups(2, 2), (&work, &mut sums, Local::<u32>::new(2))) }
        .unwrap();
    let recording = recorder.finish().unwrap();
    assert_eq!(rig.queue.download(&sums).unwrap(), [7; 3]);

    for step in 0..3 {
        rig.queue.write_nowait(&mut input, &[step, 1, 2, 3]).unwrap();
        rig.queue.replay(&recording).unwrap();
        assert_eq!(rig.queue.download(&sums).unwrap(), [step + 21, 25, 0x0102_0304]);
    }
    rig.queue.replay(&rig.context.new_recorder().finish().unwrap()).unwrap();
    rig.assert_clean_shutdown();
}

fn slices_and_every_size_of_fill_are_recorded() {
    fn check_fill<T: Plain + PartialEq + Debug>(rig: &Rig, old: T, new: T) {
        let mut expected = vec![old; 40];
        let mut data = rig.queue.upload(&expected).unwrap();
        let mut recorder = rig.context.new_recorder();
        recorder.fill(data.slice_mut(3..38).unwrap(), new).unwrap();
        recorder.fill(data.slice_mut(1..1).unwrap(), new).unwrap();
        rig.queue.replay(&recorder.finish().unwrap()).unwrap();
        expected[3..38].fill(new);
        assert_eq!(rig.queue.download(&data).unwrap(), expected);
    }
    let rig = Rig::new();
    check_fill(&rig, 1u8, 2);
    check_fill(&rig, 1u16, 0x0203);
    check_fill(&rig, 1u64, 0x0203_0405_0607);
    check_fill(&rig, [0u8; 3], [1, 2, 3]);
    check_fill(&rig, Padded { low: 0, high: 0 }, Padded { low: 1, high: 2 });

    let mut data = rig.queue.alloc_zeroed::<u32>(1026).unwrap();
    let mut recorder = rig.context.new_recorder();
    record_add(&rig, &mut recorder, data.slice_mut(1023..1025).unwrap(), 1);
    record_add(&rig, &mut recorder, data.slice_mut(1024..).unwrap(), 10);
    let recording = recorder.finish().unwrap();
    rig.queue.replay(&recording).unwrap();
    rig.queue.replay(&recording).unwrap();
    assert_eq!(rig.queue.download(data.slice(1022..).unwrap()).unwrap(), [0, 2, 22, 20]);
    rig.assert_clean_shutdown();
}

fn recording_keeps_what_it_uses_and_then_lets_go() {
    LeakTest::new().run(|runtime| {
        let rig = Rig::in_runtime(runtime.clone());
        let mut hidden = rig.queue.upload(&[5u32])?;
        let mut shown = rig.queue.alloc_zeroed(1)?;
        let mut recorder = rig.context.new_recorder();
        record_add(&rig, &mut recorder, (&mut hidden).into(), 1);
        recorder.copy(&hidden, &mut shown)?;
        drop(hidden);
        let recording = recorder.finish()?;
        assert!(runtime.collect());
        let _decoy = rig.queue.upload(&[0u32])?;
        rig.queue.replay(&recording)?;
        assert_eq!(rig.queue.download(&shown)?, [6]);

        drop(recording);
        assert!(runtime.collect());
        assert!(runtime.snapshot().nodes().iter().all(|node| node.kind() != "recording"));
        Ok(())
    });
}

fn refused_command_is_not_recorded() {
    let (rig, other) = (Rig::new(), Rig::new());
    let add = rig.program().kernel("add").unwrap();
    let mut data = rig.queue.upload(&[1u32, 2]).unwrap();
    let mut foreign = other.queue.upload(&[3u32, 4]).unwrap();
    let mut recorder = rig.context.new_recorder();
    // SAFETY: both launches are refused.
    unsafe {
        refused(recorder.launch(&add, Grid::threads(2), (&mut data, 1u32)), &["takes 3"]);
        refused(recorder.launch(&add, Grid::threads(2), (&mut foreign, 1u32, 2u32)), &["belongs"]);
    }
    refused(recorder.copy(&foreign, &mut data), &["buffer belongs"]);
    refused(recorder.copy(foreign.slice(1..).unwrap(), &mut data), &["1 elements"]);
    refused(recorder.fill(&mut foreign, 0), &["buffer belongs"]);
    let recording = recorder.finish().unwrap();
    refused(other.queue.replay(&recording), &["recording belongs"]);
    rig.queue.replay(&recording).unwrap();
    assert_eq!(rig.queue.download(&data).unwrap(), [1, 2]);
}

fn threads_replay_one_recording() {
    let rig = Rig::new();
    let from = rig.queue.upload(&[8u32; 4]).unwrap();
    let mut to = rig.queue.alloc_zeroed(4).unwrap();
    let mut recorder = rig.context.new_recorder();
    recorder.copy(&from, &mut to).unwrap();
    let recording = recorder.finish().unwrap();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            let (queue, recording) = (rig.context.new_queue().unwrap(), recording.clone());
            scope.spawn(move || (0..50).for_each(|_| queue.replay(&recording).unwrap()));
        }
    });
    assert_eq!(rig.queue.download(&to).unwrap(), [8; 4]);
    rig.assert_clean_shutdown();
}

fn recorder_and_recording_outlive_a_shutdown() {
    let rig = Rig::new();
    let mut data = rig.queue.upload(&[1u32]).unwrap();
    let recording = increment(&rig, &mut data);
    let mut recorder = rig.context.new_recorder();
    record_add(&rig, &mut recorder, (&mut data).into(), 1);
    rig.queue.replay(&recording).unwrap();
    rig.assert_clean_shutdown();
    DoorLog::current().check().unwrap();
    assert!(matches!(rig.queue.replay(&recording), Err(Error::ShutDown { .. })));
    assert!(matches!(recorder.finish(), Err(Error::ShutDown { .. })));
}

fn replay_is_ordered_against_other_queues() {
    let rig = Rig::new();
    let [replayer, reader] = [(); 2].map(|()| rig.context.new_queue().unwrap());
    let [mut data, mut copy] = [(); 2].map(|()| rig.queue.upload(&[1u32]).unwrap());
    let recording = increment(&rig, &mut data);
    // PoCL compiles the kernel now.
    replayer.replay(&recording).unwrap();
    replayer.finish().unwrap();
    let hold = Hold::new(&rig.context);
    hold.block(&rig.queue);
    rig.queue.fill(&mut data, 10).unwrap();
    replayer.replay(&recording).unwrap();
    reader.copy(&data, &mut copy).unwrap();
    assert!(!reader.record().unwrap().wait_timeout(Duration::from_millis(50)).unwrap());
    drop(hold);
    assert_eq!(reader.download(&copy).unwrap(), [11]);
}

fn recording_may_be_dropped_while_it_runs() {
    let rig = Rig::new();
    let mut data = rig.queue.upload(&[1u32]).unwrap();
    let recording = increment(&rig, &mut data);
    let hold = Hold::new(&rig.context);
    hold.block(&rig.queue);
    rig.queue.replay(&recording).unwrap();
    drop(recording);
    std::thread::sleep(Duration::from_millis(50));
    assert!(rig.runtime.snapshot().nodes().iter().any(|node| node.kind() == "recording"));
    drop(hold);
    assert_eq!(rig.queue.download(&data).unwrap(), [2]);
    rig.assert_clean_shutdown();
}

fn cuda_replays_one_graph() {
    let rig = Rig::new();
    let recording = increment(&rig, &mut rig.queue.upload(&[1u32]).unwrap());
    rig.queue.replay(&recording).unwrap();
    assert!(DoorLog::current().calls().contains(&"cuGraphLaunch"));
}
