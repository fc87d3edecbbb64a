//! Finds the thread that ends too late for its thread-local to release what it had made.
//!
//! Once the CUDA runtime has ended it refuses a release without a driver call, so the only trace of a
//! late one is what the thread leaves behind.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use crate::ledger::{Fault, Phase, Site, Tally, ThreadRow};
use crate::probe::record::{Recorder, process, stack};
use crate::probe::threads;

thread_local! {
    /// Whether the thread has made an object since its last thread-local.
    static HAS_MADE: Cell<bool> = const { Cell::new(false) };
    /// The destructor of the last thread-local that came right after an object, and so may own it.
    static OWNER: Cell<usize> = const { Cell::new(0) };
}

pub fn note_object_made() {
    HAS_MADE.set(true);
}

/// The program has given the current thread a thread-local with this destructor.
pub fn note_thread_local(destructor: usize) {
    if HAS_MADE.replace(false) {
        OWNER.set(destructor);
        threads::at_end(thread_ended);
    }
}

fn thread_ended(row: &ThreadRow) {
    let is_late =
        process::phase().has_reached(Phase::DriverHandlers) && process::could_be_protected();
    let Some(recorder) = Recorder::existing().filter(|_| is_late) else { return };
    let ledger = recorder.ledger;
    let is_left = |tally: &&Tally| {
        tally.fault() == Some(Fault::Leaked)
            && tally.detail.load(Relaxed) == row.id.load(Relaxed)
            && tally.count.load(Relaxed) != 0
    };
    let leaks = ledger.tallies.rows().iter().filter(is_left);
    if leaks.clone().next().is_none() {
        return;
    }
    let stack = stack::of_one(OWNER.get(), ledger);
    let site = Some(Site { function: Site::NO_FUNCTION, stack, origin: 0 });
    // The process may end at any moment, so the leaks point to the row before it counts.
    if let Some(culprit) = recorder.tally(Fault::ThreadEndedLate, None, site) {
        leaks.for_each(|leak| leak.culprit.store(ledger.tallies.number_of(culprit), Relaxed));
        recorder.record(Fault::ThreadEndedLate, None, site);
    }
}
