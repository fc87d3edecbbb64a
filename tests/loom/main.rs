//! The lock-free parts, under the interleavings that loom finds. The models in this file are of the
//! map that holds every object's uses.

#[path = "../../src/track/counts.rs"]
mod counts;
#[allow(dead_code)]
#[path = "../../check/src/probe/model/libraries/extent.rs"]
mod extent;
#[path = "../../shutdown/src/sys/fork.rs"]
mod fork;
#[allow(dead_code)]
#[path = "../../shutdown/src/gate/hazards.rs"]
mod hazards;
#[allow(dead_code)]
#[path = "../../shutdown/src/gate/latch.rs"]
mod latch;
#[allow(dead_code)]
#[path = "../../src/track/mappings.rs"]
mod mappings;
mod marks;
mod published;
#[allow(dead_code)]
#[path = "../../src/track/serials.rs"]
mod serials;
#[path = "../../check/src/probe/model/functions/slot.rs"]
mod slot;
mod sync;

use loom::sync::Arc;
use loom::thread;

use crate::marks::{exec, sys};
use crate::pointer::AtomicPtr;
use crate::serials::Serials;

mod pointer {
    pub type AtomicPtr<T> = crate::sync::Lazy<loom::sync::atomic::AtomicPtr<T>, *mut T>;
}

type AtomicUsize = sync::Lazy<sync::AtomicUsize, usize>;

/// `LOOM_MAX_PREEMPTIONS` widens the search.
fn explore(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(model);
}

/// Runs each raise on a thread of its own, and then `check`.
fn model(before: &'static [(usize, u64)], raises: [(usize, u64); 2], check: fn(&Serials)) {
    explore(move || {
        let serials = Arc::new(Serials::default());
        for &(number, value) in before {
            serials.raise(number, value);
        }
        serials.age();
        let threads = raises.map(|(number, value)| {
            let serials = serials.clone();
            thread::spawn(move || serials.raise(number, value))
        });
        for thread in threads {
            thread.join().unwrap();
        }
        check(&serials);
    });
}

fn entries(serials: &Serials, only_recent: bool) -> Vec<(usize, u64)> {
    let mut entries = Vec::new();
    let mut push = |number, value| {
        entries.push((number, value));
        Ok::<_, ()>(())
    };
    if only_recent { serials.visit_recent(&mut push) } else { serials.visit(&mut push) }.unwrap();
    entries.sort();
    entries
}

#[test]
fn two_timelines_that_want_the_first_slot_both_get_one() {
    model(&[], [(0, 5), (1, 7)], |serials| {
        assert_eq!(entries(serials, false), [(0, 5), (1, 7)]);
        assert!(!serials.has_only(0) && !serials.has_only(1));
    });
}

#[test]
fn two_threads_of_one_timeline_leave_one_entry_with_the_later_use() {
    model(&[(0, 1)], [(3, 9), (3, 8)], |serials| {
        assert_eq!(entries(serials, false), [(0, 1), (3, 9)]);
    });
}

#[test]
fn readers_that_share_a_path_are_all_seen_by_the_next_writer() {
    model(&[(0, 1), (1, 1)], [(5, 2), (21, 3)], |serials| {
        assert_eq!(entries(serials, true), [(0, 1), (1, 1), (5, 2), (21, 3)]);
        assert_eq!([5, 21, 9].map(|number| serials.get(number)), [2, 3, 0]);
    });
}

#[test]
fn writer_that_races_with_a_reader_loses_no_use_for_the_drain() {
    explore(|| {
        let serials = Arc::new(Serials::default());
        serials.raise(0, 1);
        let reader = serials.clone();
        let reader = thread::spawn(move || reader.raise(1, 4));
        serials.age();
        serials.raise(2, 6);
        reader.join().unwrap();
        assert_eq!(entries(&serials, false), [(0, 1), (1, 4), (2, 6)]);
    });
}
