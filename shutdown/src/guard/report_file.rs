//! The guard's output: its complaints on standard error, and its report in `LASTCALL_REPORT`.
//!
//! `%p` in that name stands for the process id. Without it, a file from an earlier run is
//! replaced, but one that was written while this process ran is a relative's or another copy of
//! the library's. The process id is then appended to the name.
//!
//! Neither output can hang the exit, raise `SIGPIPE`, or erase a file that the process has open.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::load;
use crate::report::Report;
use crate::sys::Stream;

/// How long a pipe's reader may take nothing before the rest of the text is given up.
const WRITE_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) fn complain(message: fmt::Arguments<'_>) {
    let _ = Stream::write_stderr(format!("lastcall: {message}\n").as_bytes(), WRITE_TIMEOUT);
}

pub(super) fn write(report: &Report) {
    let Some(name) = std::env::var_os("LASTCALL_REPORT") else { return };
    let path = match name.to_str().map(str::trim) {
        Some("") => return,
        Some(name) => PathBuf::from(name.replace("%p", &std::process::id().to_string())),
        None => PathBuf::from(name),
    };
    let json = report.to_json() + "\n";
    let written = match Stream::open(&path) {
        Some(stream) => stream.and_then(|stream| stream.write(json.as_bytes(), WRITE_TIMEOUT)),
        None => create(&path).and_then(|mut file| file.write_all(json.as_bytes())),
    };
    if let Err(error) = written {
        complain(format_args!("cannot write LASTCALL_REPORT {path:?}: {error}"));
    }
}

fn create(path: &Path) -> io::Result<File> {
    if let Ok(existing) = fs::metadata(path)
        && load::time().is_none_or(|start| existing.modified().is_ok_and(|at| at < start))
    {
        return File::create(path);
    }
    let mut name = path.as_os_str().to_owned();
    loop {
        match File::create_new(&name) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                name.push(format!(".{}", std::process::id()));
            }
            created => return created,
        }
    }
}
