//! Asks each thread of a process that has run out of time where it is.
//!
//! A debugger would need `ptrace`, which containers deny. So each thread is sent a signal, and the
//! probe's handler writes the thread's stack in the ledger and then stops it for good.

use std::collections::HashSet;
use std::ffi::c_int;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use crate::findings::{LiveProcess, LiveThread};
use crate::ledger::{Mapping, SNAPSHOT_SIGNALS, request_snapshot};

/// How long the threads of one round get to answer.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(10);

pub fn take(folder: &Path, processes: &[LiveProcess]) {
    // The main threads come first. One may need Python's lock, which another would take with it.
    for is_main_round in [true, false] {
        let mut asked = HashSet::new();
        for process in processes {
            let threads =
                process.threads.iter().filter(|it| (it.id == process.id) == is_main_round);
            asked.extend(threads.filter(|thread| ask(process.id, thread)).map(|thread| thread.id));
        }
        let start = Instant::now();
        while !asked.is_empty() && start.elapsed() < LONGEST_WAIT {
            std::thread::sleep(POLL);
            for ledger in Mapping::open_all(folder).into_iter().flatten().flatten() {
                for snapshot in
                    ledger.snapshots.rows().iter().filter(|it| it.is_complete.load(Acquire) != 0)
                {
                    asked.remove(&snapshot.thread.load(Relaxed));
                }
            }
        }
    }
}

/// Returns whether a request was sent, with the first signal that the thread does not block.
fn ask(process: u32, thread: &LiveThread) -> bool {
    let is_handled = |signal: &c_int| thread.handled_signals >> (signal - 1) & 1 != 0;
    let signal = SNAPSHOT_SIGNALS.into_iter().find(is_handled);
    signal.is_some_and(|signal| request_snapshot(process, thread.id, signal))
}
