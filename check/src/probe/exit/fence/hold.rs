//! Decides when a thread that is held during exit may go on: when the exit may be waiting for it.

use std::fs;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use lastcall_protect::inject::thread_id;

/// How long a thread is held at most, in case the exit waits for it in a way that cannot be seen.
const LONGEST_HOLD: Duration = Duration::from_millis(400);
/// A driver call that takes longer than this is taken to be waiting.
const LONGEST_QUICK_CALL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Hold {
    began: OnceLock<Began>,
    /// One more than the microseconds from the hold's start to that of the exiting thread's current
    /// driver call. Zero between calls.
    call_start: AtomicU64,
}

struct Began {
    time: Instant,
    exiting_thread: u32,
}

impl Hold {
    /// Is called on the exiting thread.
    pub fn begin(&self) {
        self.began.get_or_init(|| Began { time: Instant::now(), exiting_thread: thread_id() });
    }

    pub fn is_lifted(&self) -> bool {
        self.began.get().is_some_and(|began| {
            began.time.elapsed() > LONGEST_HOLD || sleeps_in_futex(began.exiting_thread)
        })
    }

    pub fn exit_enters_driver(&self) {
        if let Some(began) = self.began.get() {
            self.call_start.store(began.time.elapsed().as_micros() as u64 + 1, Relaxed);
        }
    }

    pub fn exit_leaves_driver(&self) {
        self.call_start.store(0, Relaxed);
    }

    pub fn is_exit_waiting_in_driver(&self) -> bool {
        let call_start = Duration::from_micros(self.call_start.load(Relaxed));
        let is_slow = |began: &Began| began.time.elapsed() > call_start + LONGEST_QUICK_CALL;
        !call_start.is_zero() && self.began.get().is_some_and(is_slow)
    }
}

/// An exit handler that joins a thread, or wants a lock that it holds, sleeps there.
fn sleeps_in_futex(thread: u32) -> bool {
    let state = fs::read_to_string(format!("/proc/self/task/{thread}/syscall")).unwrap_or_default();
    state.split(' ').next().and_then(|call| call.parse().ok()) == Some(libc::SYS_futex)
}
