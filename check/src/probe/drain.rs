//! `lastcall run --deadline`: waits for all work and callbacks when the program begins to end.
//!
//! That happens on a thread of its own, since a driver can block for good, and only another thread
//! can give up on it. The thread is a bare one, since `std` may be unable to start one during `exit`.

use std::ffi::c_void;
use std::ptr;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use lastcall_protect::inject::{lock, warn, without_signals};

use super::api;
use super::model::{Thread, When, callback, poll_until};
use super::record::python;

/// How long a callback gets to start once the work is done. One on a user event never may.
const CALLBACK_DELAY: Duration = Duration::from_millis(200);
/// A longer deadline could not be added to an instant.
const LONGEST: Duration = Duration::from_secs(u32::MAX as u64);

/// It is taken by the one wait.
static DEADLINE: Mutex<Option<Duration>> = Mutex::new(None);

pub fn set_deadline(deadline: Duration) {
    *lock(&DEADLINE) = Some(deadline.min(LONGEST));
    // Python takes its callbacks and its arrays with it before `exit` begins.
    python::on_end(until_deadline);
}

/// Waits, if a deadline was given and this is the first call.
pub fn until_deadline() {
    let Some(deadline) = DEADLINE.try_lock().ok().and_then(|mut it| it.take()) else { return };
    // The driver may be waiting for this very thread, and a forked child has none of its threads.
    let is_hopeless =
        Thread::with(|thread| thread.inside.get().is_some() || thread.works_for_driver())
            || api::started().any(|model| model.api().is_inherited.get());
    if api::started().next().is_some() && !is_hopeless && !drain_on_a_thread(deadline) {
        warn(format_args!("the driver was still busy after {} s", deadline.as_secs_f64()));
    }
}

/// Returns whether all was idle in time.
fn drain_on_a_thread(deadline: Duration) -> bool {
    extern "C" fn run(limit: *mut c_void) -> *mut c_void {
        // SAFETY: the box was made below for this thread.
        let limit = *unsafe { Box::from_raw(limit.cast::<Instant>()) };
        ptr::without_provenance_mut(drain(limit).into())
    }
    let limit = Box::into_raw(Box::new(Instant::now() + deadline));
    let end =
        SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default() + deadline;
    let end = libc::timespec { tv_sec: end.as_secs() as _, tv_nsec: end.subsec_nanos().into() };
    let mut thread = 0;
    let mut is_idle = ptr::null_mut();
    // SAFETY: each call gets valid pointers, and the box goes to the thread. That inherits the mask,
    // and so takes no signal that is meant for the program.
    unsafe {
        without_signals(|| libc::pthread_create(&mut thread, ptr::null(), run, limit.cast())) == 0
            && libc::pthread_timedjoin_np(thread, &mut is_idle, &end) == 0
            && !is_idle.is_null()
    }
}

fn drain(limit: Instant) -> bool {
    if !api::started().all(|model| model.drain(limit)) {
        return false;
    }
    let callbacks =
        || callback::unfinished(|callback| callback.when == When::AfterWork).into_iter();
    poll_until(limit.min(Instant::now() + CALLBACK_DELAY), || callbacks().next().is_none());
    poll_until(limit, || !callbacks().any(|callback| callback.is_running))
}
