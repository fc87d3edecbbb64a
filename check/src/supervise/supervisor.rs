//! Runs a program until it and all its descendants have ended, or its time is up.
//!
//! The program stays in this command's process group, so that it keeps the terminal. Orphans come
//! to this process as their subreaper, which is how all of them are found. A signal for the command is
//! passed on and is the program's to judge: nothing is killed here, except at the time limit.

use std::collections::HashSet;
use std::ffi::{OsString, c_int};
use std::mem;
use std::os::unix::process::{CommandExt, ExitStatusExt, parent_id};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::signals::{self, Received, SignalSet};
use super::witness::Witness;
use super::{processes, snapshots};
use crate::console::tell;
use crate::findings::Outcome;
use crate::launch::{self, Probe};
use crate::ledger::SNAPSHOT_SIGNALS;
use crate::mode::Mode;
use crate::unseen::Listener;

/// The signals that ask a command to end, and those that ask it to pause.
const ENDING: [c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
const PAUSING: [c_int; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];
/// How long descendants may outlive the program before the user is told of the wait.
const QUIET_WAIT: Duration = Duration::from_secs(2);

/// One run that has ended.
pub struct Run {
    /// It has the ledgers, and is removed on drop.
    pub folder: TempDir,
    pub outcome: Outcome,
    /// A sentence for each process that could not be watched.
    pub unseen: Vec<String>,
}

pub struct Supervisor {
    probe: Probe,
    witness: Witness,
    original_mask: SignalSet,
    /// The witness, and children that this process had before it became `lastcall`, as after
    /// `2> >(tee log)`.
    strangers: HashSet<u32>,
}

/// What is known of a run while it lasts.
#[derive(Default)]
struct Progress {
    outcome: Outcome,
    /// Every signal that was meant for the program.
    signals: HashSet<c_int>,
    /// Whether a signal asked for a pause, which this process makes once the program has.
    is_pause_due: bool,
    is_program_stopped: bool,
}

impl Supervisor {
    /// The process must have no other thread, which would take the signals.
    pub fn new() -> Result<Self, String> {
        let probe = Probe::locate()?;
        let original_mask = SignalSet::all().apply(libc::SIG_BLOCK);
        // SAFETY: neither call takes a pointer.
        unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
        }
        let witness =
            Witness::start().map_err(|error| format!("cannot start a process: {error}"))?;
        Ok(Self { probe, witness, original_mask, strangers: processes::children().collect() })
    }

    /// `mode` is given the folder for the ledgers, and `words` are the program and its arguments.
    pub fn run(
        &mut self,
        mode: impl FnOnce(PathBuf) -> Mode,
        words: &[OsString],
        timeout: Option<Duration>,
        adjust: impl FnOnce(&mut Command),
    ) -> Result<Run, String> {
        let folder = launch::scratch_folder()?;
        let listener = Listener::new(folder.path())
            .map_err(|error| format!("cannot make a socket for the probe: {error}"))?;
        let mut command = self.probe.command(&mode(folder.path().into()), words);
        adjust(&mut command);
        let mask = self.original_mask;
        // SAFETY: both calls are allowed between `fork` and `exec`.
        unsafe {
            command.pre_exec(move || {
                // SIGKILL is the one signal that ends a process and cannot be passed on.
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                mask.apply(libc::SIG_SETMASK);
                Ok(())
            })
        };
        let child = command.spawn().map_err(|error| launch::cannot_start(&command, &error))?;
        let outcome = self.wait(child.id(), folder.path(), timeout);
        Ok(Run { folder, outcome, unseen: listener.messages().collect() })
    }

    fn wait(&mut self, pid: u32, folder: &Path, timeout: Option<Duration>) -> Outcome {
        let start = Instant::now();
        let mut progress =
            Progress { outcome: Outcome { pid, ..Outcome::default() }, ..Progress::default() };
        let mut ended = None;
        let mut has_told = false;
        loop {
            // The program can die of a group's signal before this process has looked at its own.
            while let Some(signal) = SignalSet::all().take(Duration::ZERO) {
                self.handle(signal, &mut progress);
            }
            let was_running = progress.outcome.status.is_none();
            progress.reap();
            if progress.outcome.status.is_some() {
                if was_running {
                    while let Some(signal) = SignalSet::all().take(Duration::ZERO) {
                        progress.note(signal.number);
                        self.witness.has_had(signal.number);
                    }
                    progress.judge_end();
                }
                if progress.outcome.interrupted.is_some() || self.own_children().is_empty() {
                    return progress.outcome;
                }
                if ended.get_or_insert_with(Instant::now).elapsed() >= QUIET_WAIT && !has_told {
                    tell(
                        "the program has ended; waiting for the processes that it started (Ctrl-C stops waiting)",
                    );
                    has_told = true;
                }
            }
            let may_pause = progress.is_program_stopped || progress.outcome.status.is_some();
            if may_pause && mem::take(&mut progress.is_pause_due) {
                // Any other signal would have to be unblocked, and the next one could then stop this
                // process without reaching the program.
                signals::send(std::process::id(), libc::SIGSTOP);
            }
            let left =
                timeout.map_or(QUIET_WAIT, |timeout| timeout.saturating_sub(start.elapsed()));
            if left.is_zero() {
                progress.outcome.timed_out = processes::descendants(&self.strangers);
                snapshots::take(folder, &progress.outcome.timed_out);
                self.kill_all();
                return progress.outcome;
            }
            if let Some(signal) = SignalSet::all().take(left.min(QUIET_WAIT)) {
                self.handle(signal, &mut progress);
            }
        }
    }

    /// Gets a signal to where it would have gone if the program had been in this process's place.
    fn handle(&mut self, signal: Received, progress: &mut Progress) {
        let number = signal.number;
        // A write of this process's own to a closed pipe is no news for the program.
        if number == libc::SIGCHLD || signal.sender == Some(std::process::id()) {
            return;
        }
        let program = progress.outcome.pid;
        let is_for_group = self.witness.has_had(number);
        // A pause cancels a pending SIGCONT, and the reverse. The witness must lose its copy too.
        let cancelled: &[c_int] = match number {
            libc::SIGCONT => &PAUSING,
            _ if PAUSING.contains(&number) => &[libc::SIGCONT],
            _ => &[],
        };
        for &other in cancelled {
            self.witness.has_had(other);
        }
        if signal.sender == Some(program) && !is_for_group {
            return signal.pass_to(parent_id());
        }
        progress.note(number);
        if progress.outcome.status.is_none() {
            // SAFETY: neither call takes a pointer.
            let is_in_group = unsafe { libc::getpgid(program as c_int) == libc::getpgrp() };
            if !(is_for_group && is_in_group) {
                signal.pass_to(program);
            }
        } else if ENDING.contains(&number) && !signals::is_ignored(number) {
            progress.outcome.interrupted = Some(number);
        }
    }

    fn own_children(&self) -> Vec<u32> {
        processes::children().filter(|pid| !self.strangers.contains(pid)).collect()
    }

    /// Kills a generation at a time: an unreaped child's id cannot have passed to another process.
    fn kill_all(&self) {
        loop {
            let mut generation = self.own_children();
            generation.retain(|&pid| signals::send(pid, libc::SIGKILL));
            if generation.is_empty() {
                return;
            }
            for pid in generation {
                // SAFETY: no status is asked for.
                unsafe { libc::waitpid(pid as c_int, std::ptr::null_mut(), 0) };
            }
        }
    }
}

impl Progress {
    fn note(&mut self, signal: c_int) {
        self.signals.insert(signal);
        self.outcome.was_asked_to_stop |= ENDING.contains(&signal) && !signals::is_ignored(signal);
        if PAUSING.contains(&signal) || signal == libc::SIGCONT {
            self.is_pause_due = signal != libc::SIGCONT;
        }
    }

    /// Collects the children that have ended, and notes whether the program is stopped.
    fn reap(&mut self) {
        let options = libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED;
        let mut raw = 0;
        // SAFETY: the pointer is to a local.
        while let pid @ 1.. = unsafe { libc::waitpid(-1, &mut raw, options) } {
            if pid as u32 == self.outcome.pid && self.outcome.status.is_none() {
                let status = ExitStatus::from_raw(raw);
                self.is_program_stopped = status.stopped_signal().is_some();
                self.outcome.status =
                    Some(status).filter(|it| !self.is_program_stopped && !it.continued());
            }
        }
    }

    /// A signal interrupts the run only if the program ends by it. One of a crash is still a crash,
    /// since whoever sent it wants the stack.
    fn judge_end(&mut self) {
        let signal = self.outcome.failure().map(|status| c_int::from(status) - 128);
        self.outcome.interrupted = signal
            .filter(|signal| self.signals.contains(signal) && !SNAPSHOT_SIGNALS.contains(signal));
    }
}
