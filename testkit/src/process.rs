//! Runs a child under a time limit.

use std::fmt;
use std::fs::{self, File};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use crate::Scratch;

/// How a child ended, and what it wrote.
#[derive(Debug)]
pub struct Finished {
    /// `None` if it ran past its time limit.
    pub status: Option<ExitStatus>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub fn success(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            Some(status) => writeln!(f, "the child ended with {status}")?,
            None => writeln!(f, "the child ran past its time limit and was killed")?,
        }
        write!(f, "--- stdout\n{}--- stderr\n{}", self.stdout, self.stderr)
    }
}

/// Runs `command` to its end. At `limit`, kills it with its process group.
pub fn run(command: &mut Command, limit: Duration) -> Finished {
    // Files, not pipes: a grandchild that keeps a pipe open would block the reader.
    let scratch = Scratch::new();
    let [stdout, stderr] = ["stdout", "stderr"].map(|name| scratch.path().join(name));
    let create = |path| File::create(path).expect("a file for the child's output");
    command.stdin(Stdio::null()).stdout(create(&stdout)).stderr(create(&stderr));
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    let mut child =
        command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));

    let started = Instant::now();
    let status = loop {
        if let Some(status) = child.try_wait().expect("the child's status") {
            break Some(status);
        }
        if started.elapsed() > limit {
            // SAFETY: `kill` takes no pointer. The child is not reaped yet, so the group is still its own.
            #[cfg(unix)]
            unsafe {
                libc::kill(-(child.id() as libc::pid_t), libc::SIGKILL)
            };
            child.kill().expect("the child can be killed");
            child.wait().expect("the killed child's status");
            break None;
        }
        std::thread::sleep(Duration::from_millis(3));
    };
    let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    Finished { status, stdout: read(&stdout), stderr: read(&stderr) }
}
