//! Tells a signal that was sent to the command alone from one that was sent to its process group.
//!
//! The program is in that group, and must get either exactly once: many take a second Ctrl-C as an
//! order to quit. Nothing in a signal says how it was addressed. So an idle child in the group blocks
//! every signal, and is asked whether it has the same one pending. The kernel signals the youngest of
//! a group first, so by then it has.

use std::ffi::c_int;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::signals::SignalSet;

/// The hidden subcommand that the child runs.
pub const SUBCOMMAND: &str = "signal-witness";

pub struct Witness(Child);

impl Witness {
    pub fn start() -> io::Result<Self> {
        // Under another name, a signal for every `lastcall` does not look like one for the group.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("witness").arg(SUBCOMMAND).env_remove("LASTCALL_REPORT");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        // SAFETY: setting the signal mask is allowed between `fork` and `exec`.
        unsafe {
            command.pre_exec(|| {
                SignalSet::all().apply(libc::SIG_SETMASK);
                Ok(())
            })
        };
        command.spawn().map(Self)
    }

    /// Whether the group was sent `signal` since this was last asked.
    pub fn has_had(&mut self, signal: c_int) -> bool {
        let mut answer = [0];
        let mut ask = || {
            self.0.stdin.as_mut()?.write_all(&[signal as u8]).ok()?;
            self.0.stdout.as_mut()?.read_exact(&mut answer).ok()
        };
        ask().is_some() && answer == [1]
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // It ends when its input does, which `wait` closes.
        let _ = self.0.wait();
    }
}

/// Answers until the command has ended.
pub fn main() {
    let mut signal = [0];
    while io::stdin().read_exact(&mut signal).is_ok() {
        let is_pending = SignalSet::only(signal[0].into()).take(Duration::ZERO).is_some();
        let _ = io::stdout().write_all(&[is_pending.into()]).and_then(|()| io::stdout().flush());
    }
}
