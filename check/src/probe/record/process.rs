//! How far this process has come. It is known whether or not there is a ledger.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use lastcall_protect::inject::thread_id;
use lastcall_protect::install;

use crate::ledger::Phase;

static PHASE: AtomicU32 = AtomicU32::new(Phase::Running.code());
static EXITING_THREAD: AtomicU32 = AtomicU32::new(0);
static EXIT_BEGAN: OnceLock<Instant> = OnceLock::new();
static BEGAN_IN_DRIVER: AtomicBool = AtomicBool::new(false);
static CAN_BE_PROTECTED: AtomicBool = AtomicBool::new(true);

pub fn phase() -> Phase {
    Phase::from_code(PHASE.load(Relaxed)).unwrap_or(Phase::Running)
}

#[inline]
pub fn is_exiting() -> bool {
    PHASE.load(Relaxed) != Phase::Running.code()
}

/// Returns whether the process had not come so far yet.
pub fn advance(next: Phase) -> bool {
    if EXITING_THREAD.compare_exchange(0, thread_id(), Relaxed, Relaxed).is_ok() {
        EXIT_BEGAN.get_or_init(Instant::now);
    }
    let step = |code| (!Phase::from_code(code)?.has_reached(next)).then_some(next.code());
    PHASE.fetch_update(Relaxed, Relaxed, step).is_ok()
}

/// How long the exit has taken so far.
pub fn time_in_exit() -> Duration {
    EXIT_BEGAN.get().map(Instant::elapsed).unwrap_or_default()
}

/// The thread that first called `exit`, or zero.
pub fn exiting_thread() -> u32 {
    EXITING_THREAD.load(Relaxed)
}

/// Whether `exit` was called from a callback, or from a signal handler that interrupted a driver.
/// The driver may then hold its locks, or be waiting for the very thread that is exiting.
pub fn began_in_driver() -> bool {
    BEGAN_IN_DRIVER.load(Relaxed)
}

pub fn note_exit_in_driver() {
    BEGAN_IN_DRIVER.store(true, Relaxed);
}

/// Whether advice to use `lastcall run` could help. It cannot if protection is on already, or in a
/// child that was forked after a driver started.
pub fn could_be_protected() -> bool {
    CAN_BE_PROTECTED.load(Relaxed) && !install::is_protecting()
}

pub fn rule_out_protection() {
    CAN_BE_PROTECTED.store(false, Relaxed);
}
