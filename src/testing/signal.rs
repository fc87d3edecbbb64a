//! A signal that an exit test sends at a moment that the seed chooses.

// Only Unix can plan one.
#![cfg_attr(not(unix), allow(dead_code))]

use std::io;
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};

use super::child::read_text;
use super::seed;

pub(super) struct Signal {
    pub(super) number: i32,
    /// What the child prints when it is ready for it.
    pub(super) cue: String,
    pub(super) window: Duration,
}

/// How far one run has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    AwaitingCue,
    DueAt(Instant),
    Sent,
}

impl Signal {
    pub(super) fn advance(
        &self,
        progress: Progress,
        child: &Child,
        stdout: &Path,
        seed: u64,
    ) -> io::Result<Progress> {
        Ok(match progress {
            Progress::AwaitingCue if read_text(stdout)?.contains(&self.cue) => {
                Progress::DueAt(Instant::now() + self.window.mul_f64(seed::fraction(seed)))
            }
            Progress::DueAt(moment) if Instant::now() >= moment => {
                self.send(child)?;
                Progress::Sent
            }
            unchanged => unchanged,
        })
    }

    /// What is wrong with a run that has ended there.
    pub(super) fn complaint(&self, progress: Progress) -> Option<String> {
        match progress {
            Progress::AwaitingCue => {
                Some(format!("no signal was sent: {:?} was never seen", self.cue))
            }
            Progress::DueAt(_) => Some("the child ended before its signal was due".into()),
            Progress::Sent => None,
        }
    }

    #[cfg(unix)]
    fn send(&self, child: &Child) -> io::Result<()> {
        // SAFETY: the call takes only numbers. The child is not reaped, so the id is still its own.
        match unsafe { libc::kill(child.id().cast_signed(), self.number) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    #[cfg(not(unix))]
    fn send(&self, _: &Child) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
