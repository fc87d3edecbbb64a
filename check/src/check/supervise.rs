//! Runs a program until it and all its descendants have ended, or its time is up.
//!
//! The program stays in this command's process group, so that it keeps the terminal. Orphans come
//! to this process as their subreaper, which is how all of them are found.

use std::collections::HashSet;
use std::ffi::c_int;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{fmt, fs, io, mem, ptr};

use crate::cli::tell;

const INTERRUPTS: [c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
/// How long descendants may outlive the program before the user is told of the wait.
const PATIENCE: Duration = Duration::from_secs(2);

/// How one run ended.
pub struct Ending {
    pub pid: u32,
    /// `None` if the program had to be killed.
    pub status: Option<ExitStatus>,
    /// The processes that were still there when the time was up.
    pub timed_out: Vec<u32>,
    /// The signal with which the user stopped this command.
    pub interrupted: Option<c_int>,
    /// Whether the user typed Ctrl-C, which the program may have handled.
    pub had_ctrl_c: bool,
}

impl Ending {
    /// Ctrl-C goes to the program too. It interrupts the command only if the program ends by it.
    fn judge_ctrl_c(&mut self) {
        if self.had_ctrl_c && self.failure() == Some(128 + libc::SIGINT as u8) {
            self.interrupted.get_or_insert(libc::SIGINT);
        }
    }

    /// The status that a shell would give for the program, unless it succeeded or ran out of time.
    pub fn failure(&self) -> Option<u8> {
        let status = self.status.filter(|status| !status.success())?;
        Some(status.code().or(status.signal().map(|signal| 128 + signal))? as u8)
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.status.and_then(|it| it.code()), self.status.and_then(|it| it.signal())) {
            _ if self.interrupted.is_some() => write!(f, "the run was interrupted"),
            (Some(code), _) => write!(f, "the program exited with status {code}"),
            (_, Some(signal)) => write!(f, "the program was killed by {}", signal_name(signal)),
            _ => write!(f, "the program ran out of time"),
        }
    }
}

pub fn signal_name(signal: c_int) -> String {
    const NAMES: [&str; 15] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
        "PIPE", "ALRM", "TERM",
    ];
    let name = NAMES.get((signal as usize).wrapping_sub(1));
    name.map_or_else(|| format!("signal {signal}"), |name| format!("SIG{name}"))
}

pub struct Supervisor {
    awaited: libc::sigset_t,
    original_mask: libc::sigset_t,
    /// Children that this process had before it became `lastcall`, as after `2> >(tee log)`.
    strangers: HashSet<u32>,
}

impl Supervisor {
    /// The process must have no other thread, which would take the signals.
    pub fn new() -> Self {
        // SAFETY: sets and actions are plain data, and each call gets valid pointers to them.
        let (awaited, original_mask) = unsafe {
            let (mut awaited, mut original, mut action) =
                (mem::zeroed(), mem::zeroed(), mem::zeroed::<libc::sigaction>());
            libc::sigemptyset(&mut awaited);
            libc::sigaddset(&mut awaited, libc::SIGCHLD);
            for signal in INTERRUPTS {
                libc::sigaction(signal, ptr::null(), &mut action);
                if action.sa_sigaction != libc::SIG_IGN {
                    libc::sigaddset(&mut awaited, signal);
                }
            }
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_BLOCK, &awaited, &mut original);
            libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
            (awaited, original)
        };
        Self { awaited, original_mask, strangers: children().collect() }
    }

    pub fn run(&self, command: &mut Command, timeout: Option<Duration>) -> io::Result<Ending> {
        let mask = self.original_mask;
        // SAFETY: setting the signal mask is allowed between `fork` and `exec`.
        unsafe {
            command.pre_exec(move || {
                libc::pthread_sigmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
                Ok(())
            })
        };
        let start = Instant::now();
        let mut ending = Ending {
            pid: command.spawn()?.id(),
            status: None,
            timed_out: Vec::new(),
            interrupted: None,
            had_ctrl_c: false,
        };
        let (mut ended, mut has_told) = (None, false);
        loop {
            let has_children = reap(&mut ending);
            ending.judge_ctrl_c();
            if ending.status.is_some() {
                if !has_children || self.own_children().is_empty() || ending.interrupted.is_some() {
                    break;
                }
                if ended.get_or_insert_with(Instant::now).elapsed() >= PATIENCE
                    && !mem::replace(&mut has_told, true)
                {
                    tell(
                        "the program has ended; waiting for the processes that it started (Ctrl-C ends them)",
                    );
                }
            }
            let left = timeout.map_or(PATIENCE, |timeout| timeout.saturating_sub(start.elapsed()));
            if left.is_zero() {
                ending.timed_out = self.kill_all();
                return Ok(ending);
            }
            match self.next_interrupt(left.min(PATIENCE)) {
                None => {}
                Some(info) if is_ctrl_c(&info) && ending.status.is_none() => {
                    ending.had_ctrl_c = true
                }
                Some(_) if ending.interrupted.is_some() => break,
                Some(info) => {
                    ending.interrupted = Some(info.si_signo);
                    // A signal from the terminal has reached the whole group already.
                    if info.si_code != libc::SI_KERNEL && ending.status.is_none() {
                        kill(ending.pid, info.si_signo);
                    }
                }
            }
        }
        // The program can die of the terminal's signal before this process has looked for its own.
        match self.next_interrupt(Duration::ZERO) {
            Some(info) if is_ctrl_c(&info) => ending.had_ctrl_c = true,
            Some(info) => _ = ending.interrupted.get_or_insert(info.si_signo),
            None => {}
        }
        ending.judge_ctrl_c();
        if ending.interrupted.is_some() {
            self.kill_all();
        }
        Ok(ending)
    }

    /// Waits until a child changes state, the user interrupts, or `limit` passes.
    fn next_interrupt(&self, limit: Duration) -> Option<libc::siginfo_t> {
        let limit =
            libc::timespec { tv_sec: limit.as_secs() as _, tv_nsec: limit.subsec_nanos().into() };
        // SAFETY: the description is plain data, and all three pointers are valid.
        unsafe {
            let mut info = mem::zeroed();
            INTERRUPTS
                .contains(&libc::sigtimedwait(&self.awaited, &mut info, &limit))
                .then_some(info)
        }
    }

    fn own_children(&self) -> Vec<u32> {
        children().filter(|pid| !self.strangers.contains(pid)).collect()
    }

    /// Kills a generation at a time: an unreaped child's id cannot have passed to another process.
    fn kill_all(&self) -> Vec<u32> {
        let mut killed = Vec::new();
        loop {
            let generation: Vec<_> =
                self.own_children().into_iter().filter(|&pid| kill(pid, libc::SIGKILL)).collect();
            if generation.is_empty() {
                return killed;
            }
            for &pid in &generation {
                let mut status = 0;
                // SAFETY: the pointer is to a local.
                unsafe { libc::waitpid(pid as c_int, &mut status, 0) };
                killed.extend(
                    (ExitStatus::from_raw(status).signal() == Some(libc::SIGKILL)).then_some(pid),
                );
            }
        }
    }
}

fn is_ctrl_c(info: &libc::siginfo_t) -> bool {
    info.si_signo == libc::SIGINT && info.si_code == libc::SI_KERNEL
}

fn kill(pid: u32, signal: c_int) -> bool {
    // SAFETY: `kill` takes no pointer.
    unsafe { libc::kill(pid as c_int, signal) == 0 }
}

/// Collects the children that have ended. Returns whether any is left.
fn reap(ending: &mut Ending) -> bool {
    loop {
        let mut status = 0;
        // SAFETY: the pointer is to a local.
        match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) } {
            pid if pid <= 0 => return pid == 0,
            pid if pid as u32 == ending.pid => ending.status = Some(ExitStatus::from_raw(status)),
            _ => {}
        }
    }
}

fn children() -> impl Iterator<Item = u32> {
    let child = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The process's name, in parentheses, may hold anything. The state and the parent follow it.
        let parent: u32 = String::from_utf8_lossy(&stat)
            .rsplit_once(')')?
            .1
            .split_whitespace()
            .nth(1)?
            .parse()
            .ok()?;
        (parent == std::process::id()).then_some(pid)
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child)
}
