//! What one thread writes must reach the threads that learn of it. On x86-64 it does with any
//! ordering, so only these models tell what an Arm processor needs.

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;

use crate::counts::Counts;
use crate::extent::Extent;
use crate::fork::ForkLocal;
use crate::mappings::Mappings;
use crate::serials::Serials;
use crate::slot::Slot;
use crate::{entries, explore};

/// Loom fails the model unless each read comes after the write.
#[derive(Default)]
pub struct Memory(UnsafeCell<()>);

// SAFETY: the cell holds nothing, and exists for loom to check exactly this.
unsafe impl Sync for Memory {}

impl Memory {
    pub fn write(&self) {
        self.0.with_mut(|_| {});
    }

    pub fn read(&self) {
        self.0.with(|_| {});
    }
}

/// One thread writes and then announces it. The other reads if it `has_heard`.
fn hand_over<T: 'static>(make: fn() -> T, announce: fn(&T), has_heard: fn(&T) -> bool) {
    explore(move || {
        let shared = Arc::new((make(), Memory::default()));
        let (writer, reader) = (shared.clone(), shared);
        let threads = [
            thread::spawn(move || {
                writer.1.write();
                announce(&writer.0);
            }),
            thread::spawn(move || _ = has_heard(&reader.0).then(|| reader.1.read())),
        ];
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn command_is_enqueued_for_whoever_sees_it_counted() {
    hand_over(Counts::default, |it| _ = it.issue(1), |it| it.issued() == 1);
}

#[test]
fn command_is_enqueued_before_a_mark_with_a_later_serial() {
    hand_over(Counts::default, |it| _ = it.issue(1), |it| it.issue(1) == 2);
}

#[test]
fn results_reach_whoever_sees_their_command_finished() {
    hand_over(Counts::default, |it| it.finish(1), |it| it.finished() == 1);
}

#[test]
fn whoever_sees_a_wait_noted_sees_it_enqueued() {
    hand_over(Serials::default, |it| it.raise(1, 3), |it| it.get(1) == 3);
    hand_over(Serials::default, |it| it.raise(1, 3), |it| entries(it, false) == [(1, 3)]);
}

#[test]
fn row_of_a_library_is_whole_for_whoever_finds_it() {
    let empty = || {
        let extent = Extent::empty();
        assert!(extent.get().is_empty());
        extent
    };
    hand_over(empty, |it| it.fill(4..8), |it| !it.get().is_empty());
}

#[test]
fn entry_of_a_function_is_whole_for_whoever_gets_it() {
    let empty = || {
        let slot = Slot::<u8>::empty();
        assert!(slot.get().is_none());
        slot
    };
    let fill: fn(&Slot<u8>) = |it| _ = it.get_or_fill(|| 1);
    hand_over(empty, fill, |it| it.get().is_some());
    hand_over(empty, fill, |it| *it.get_or_fill(|| 2) == 1);
}

#[test]
fn process_state_is_whole_for_whoever_gets_it() {
    let empty = || {
        let state = ForkLocal::<u8>::new();
        assert!(state.get().is_none());
        state
    };
    let make: fn(&ForkLocal<u8>) = |it| _ = it.get_or_init(|| 1);
    hand_over(empty, make, |it| it.get().is_some());
    hand_over(empty, make, |it| *it.get_or_init(|| 2) == 1);
}

#[test]
fn mapping_and_replay_of_one_buffer_take_turns() {
    explore(|| {
        let shared = Arc::new((Mappings::default(), Memory::default()));
        let (host, replayer) = (shared.clone(), shared);
        let threads = [
            thread::spawn(move || {
                host.0.begin_mapping();
                host.1.write();
                host.0.end_mapping();
            }),
            thread::spawn(move || {
                if let Some(_turn) = replayer.0.begin_replay() {
                    replayer.1.write();
                }
            }),
        ];
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn mark_that_ends_a_span_comes_after_its_commands() {
    explore(|| {
        let shared = Arc::new((Counts::default(), loom::sync::atomic::AtomicBool::new(false)));
        let theirs = shared.clone();
        let command = thread::spawn(move || {
            theirs.1.store(true, std::sync::atomic::Ordering::Relaxed);
            crate::counts::end_of_span(theirs.0.issue(1))
        });
        let mark = shared.0.end_span();
        let was_enqueued = shared.1.load(std::sync::atomic::Ordering::Relaxed);
        assert!(command.join().unwrap() > mark || was_enqueued);
    });
}
