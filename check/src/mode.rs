//! What the command asks of the probe, carried to every process in one environment variable.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Debug, PartialEq)]
pub enum Mode {
    /// Keep a ledger in this folder.
    Check { folder: PathBuf },
    /// The same, with only who holds which memory.
    Memory { folder: PathBuf },
    /// Protect the exit, and wait this long for unfinished work.
    Run { deadline: Option<Duration> },
}

impl Mode {
    pub const VARIABLE: &str = "LASTCALL_PROBE";
    /// Is set if the calls that fail are findings.
    pub const FAILURES_VARIABLE: &str = "LASTCALL_PROBE_FAILURES";
    /// The id of the process that `lastcall run` has become.
    pub const FIRST_VARIABLE: &str = "LASTCALL_PROBE_FIRST";

    pub fn encode(&self) -> OsString {
        match self {
            Self::Check { folder } => [OsStr::new("check:"), folder.as_ref()].into_iter().collect(),
            Self::Memory { folder } => {
                [OsStr::new("memory:"), folder.as_ref()].into_iter().collect()
            }
            Self::Run { deadline: None } => "run".into(),
            Self::Run { deadline: Some(deadline) } => {
                format!("run:{}", deadline.as_millis().min(u64::MAX.into())).into()
            }
        }
    }

    pub fn decode(value: &OsStr) -> Option<Self> {
        let after = |prefix| Some(OsStr::from_bytes(value.as_bytes().strip_prefix(prefix)?).into());
        if let Some(folder) = after("check:".as_bytes()) {
            return Some(Self::Check { folder });
        }
        if let Some(folder) = after("memory:".as_bytes()) {
            return Some(Self::Memory { folder });
        }
        if value == "run" {
            return Some(Self::Run { deadline: None });
        }
        let millis = value.to_str()?.strip_prefix("run:")?.parse().ok()?;
        let deadline = Some(Duration::from_millis(millis));
        Some(Self::Run { deadline })
    }
}
