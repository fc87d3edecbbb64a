//! How one run ended, as it was seen from outside.

use std::ffi::c_int;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

#[derive(Default)]
pub struct Outcome {
    pub pid: u32,
    /// `None` if the program had to be killed.
    pub status: Option<ExitStatus>,
    /// The processes that were still there when the time was up.
    pub timed_out: Vec<LiveProcess>,
    /// The signal that the command was sent, if the program ended by it.
    pub interrupted: Option<c_int>,
    /// Whether the command was sent a signal that asks for an end, which the program may have handled.
    pub was_asked_to_stop: bool,
}

pub struct LiveProcess {
    pub id: u32,
    pub program: String,
    pub has_children: bool,
    pub threads: Vec<LiveThread>,
}

pub struct LiveThread {
    pub id: u32,
    pub name: String,
    /// The signals that would reach a handler now, with bit zero for signal one.
    pub handled_signals: u64,
}

impl Outcome {
    /// The status that a shell would give for the program, unless it succeeded or ran out of time.
    pub fn failure(&self) -> Option<u8> {
        let status = self.status.filter(|status| !status.success())?;
        Some(status.code().or(status.signal().map(|signal| 128 + signal))? as u8)
    }

    pub fn has_succeeded(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }
}
