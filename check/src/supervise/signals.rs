//! The system calls for signals, for a process that blocks them all and takes them one by one.

use std::ffi::c_int;
use std::time::Duration;
use std::{mem, ptr};

#[derive(Clone, Copy)]
pub struct SignalSet(libc::sigset_t);

/// A signal that this process was sent.
pub struct Received {
    pub number: c_int,
    /// The process that sent it. The kernel and the terminal have none.
    pub sender: Option<u32>,
    /// What `sigqueue` sent with it.
    value: Option<libc::sigval>,
}

impl SignalSet {
    pub fn all() -> Self {
        // SAFETY: a set is plain data.
        unsafe {
            let mut set = mem::zeroed();
            libc::sigfillset(&mut set);
            Self(set)
        }
    }

    pub fn only(signal: c_int) -> Self {
        // SAFETY: a set is plain data, and is empty if it is all zeros.
        unsafe {
            let mut set = mem::zeroed();
            libc::sigaddset(&mut set, signal);
            Self(set)
        }
    }

    /// Changes the signals that are blocked, and returns those that were. A forked child may call it.
    pub fn apply(&self, how: c_int) -> Self {
        let mut before = *self;
        // SAFETY: both pointers are to sets.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut before.0) };
        before
    }

    /// Takes one of these signals, which must be blocked, if it comes within `limit`.
    pub fn take(&self, limit: Duration) -> Option<Received> {
        let limit =
            libc::timespec { tv_sec: limit.as_secs() as _, tv_nsec: limit.subsec_nanos().into() };
        // SAFETY: the description is plain data, and its code says which of its fields are filled.
        unsafe {
            let mut info = mem::zeroed();
            let number = libc::sigtimedwait(&self.0, &mut info, &limit);
            let is_from_process =
                [libc::SI_USER, libc::SI_QUEUE, libc::SI_TKILL].contains(&info.si_code);
            (number > 0).then(|| Received {
                number,
                sender: is_from_process.then(|| info.si_pid() as u32),
                value: (info.si_code == libc::SI_QUEUE).then(|| info.si_value()),
            })
        }
    }
}

impl Received {
    pub fn pass_to(&self, process: u32) {
        match self.value {
            // SAFETY: the value is only copied.
            Some(value) => _ = unsafe { libc::sigqueue(process as c_int, self.number, value) },
            None => _ = send(process, self.number),
        }
    }
}

pub fn send(process: u32, signal: c_int) -> bool {
    // SAFETY: `kill` takes no pointer.
    unsafe { libc::kill(process as c_int, signal) == 0 }
}

pub fn is_ignored(signal: c_int) -> bool {
    // SAFETY: an action is plain data, and with no new one the call only reads.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Ends this process as `signal` has ended the program, but leaves no core file of its own.
pub fn end_by(signal: c_int) {
    // SAFETY: neither call takes a pointer.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
    }
    send(std::process::id(), signal);
    SignalSet::only(signal).apply(libc::SIG_UNBLOCK);
}
