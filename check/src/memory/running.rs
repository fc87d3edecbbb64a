//! How `--pid` finds the ledgers of a program that is running.
//!
//! The command that runs the program keeps a file open that has no path and names their folder. It is
//! an ancestor of every process of the run, since orphans come to it. `/proc` shows a process's open
//! files only to its own user, and only that user can enter the folder.

use std::ffi::{CStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::FromRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::supervise::parent_of;

const SIGN: &CStr = c"lastcall-memory";

/// `--pid` finds `folder` for as long as the result is open.
pub fn put_up_sign(folder: &Path) -> io::Result<File> {
    fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    // glibc has the function only from 2.27, and the command must start on an older one to refuse it.
    // SAFETY: the name is a C string.
    let made = unsafe { libc::syscall(libc::SYS_memfd_create, SIGN.as_ptr(), libc::MFD_CLOEXEC) };
    let mut sign = match made {
        -1 => return Err(io::Error::last_os_error()),
        // SAFETY: nothing else owns a new descriptor.
        descriptor => unsafe { File::from_raw_fd(descriptor as i32) },
    };
    sign.write_all(folder.as_os_str().as_bytes())?;
    Ok(sign)
}

pub fn find_folder(process: u32) -> Result<PathBuf, String> {
    let own = read_sign(process).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => format!("there is no process {process}"),
        io::ErrorKind::PermissionDenied => {
            format!("process {process} is another user's, and only that user can read its memory")
        }
        _ => format!("cannot look at process {process}: {error}"),
    })?;
    let mut ancestors = std::iter::successors(parent_of(process), |&id| parent_of(id));
    own.or_else(|| ancestors.find_map(|id| read_sign(id).ok()?)).ok_or_else(|| {
        format!("process {process} is not running under `lastcall memory`; start it with `lastcall memory -- PROGRAM`")
    })
}

fn read_sign(process: u32) -> io::Result<Option<PathBuf>> {
    let name = [b"/memfd:", SIGN.to_bytes()].concat();
    for entry in fs::read_dir(format!("/proc/{process}/fd"))? {
        let path = entry?.path();
        if fs::read_link(&path).is_ok_and(|target| target.as_os_str().as_bytes().starts_with(&name))
        {
            return Ok(Some(OsString::from_vec(fs::read(path)?).into()));
        }
    }
    Ok(None)
}
