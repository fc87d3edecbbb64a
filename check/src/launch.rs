//! Prepares a program's environment so that it, and every process that it starts, loads the probe.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::mode::Mode;

/// What `lastcall env` puts in `LD_PRELOAD`.
pub const PROTECTION: &str = "liblastcall_preload.so";

/// A private folder that is removed on drop.
pub fn scratch_folder() -> Result<tempfile::TempDir, String> {
    let parent = std::path::absolute(env::temp_dir()).unwrap_or_else(|_| "/tmp".into());
    let folder = tempfile::Builder::new().prefix("lastcall-").tempdir_in(&parent);
    folder.map_err(|error| {
        format!("cannot make a folder in {parent:?} (set TMPDIR): {}", error.kind())
    })
}

/// This command's own file, under a name that the dynamic linker's lists can hold.
pub struct Probe {
    path: PathBuf,
    _link_folder: Option<tempfile::TempDir>,
}

impl Probe {
    pub fn locate() -> Result<Self, String> {
        lastcall_protect::install::check_glibc().map_err(|error| error.to_string())?;
        let own = env::current_exe().and_then(|path| File::open(&path).map(|_| path));
        let own = own.map_err(|error| format!("cannot read this command's own file: {error}"))?;
        if is_listable(&own) {
            return Ok(Self { path: own, _link_folder: None });
        }
        let folder = scratch_folder()?;
        let path = folder.path().join("lastcall");
        if !is_listable(&path) {
            return Err(format!(
                "{own:?} and TMPDIR both have a space, `:` or `$`, which LD_PRELOAD cannot take"
            ));
        }
        std::os::unix::fs::symlink(&own, &path)
            .map_err(|error| format!("cannot make {path:?}: {error}"))?;
        Ok(Self { path, _link_folder: Some(folder) })
    }

    /// `words` are the program and its arguments.
    pub fn command(&self, mode: &Mode, words: &[OsString]) -> Command {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env(Mode::VARIABLE, mode.encode());
        for (name, item) in additions(self.path.as_os_str()) {
            let mut list = env::var_os(name);
            if name == "LD_PRELOAD" && matches!(mode, Mode::Check { .. }) {
                list = list.as_deref().map(without_protection);
            }
            command.env(name, prepend(item, list.as_deref()));
        }
        keep_sigpipe(&mut command);
        command
    }
}

/// Protection of the whole environment would hide the very faults that `check` is asked to find.
fn without_protection(preloads: &OsStr) -> OsString {
    let items = preloads.as_bytes().split(|byte| b": ".contains(byte));
    let others = Vec::from_iter(items.filter(|item| !item.ends_with(PROTECTION.as_bytes())));
    OsStr::from_bytes(&others.join(&b':')).into()
}

/// Whether `LD_PRELOAD` can hold this path. It has no way to escape a character.
pub fn is_listable(path: &Path) -> bool {
    !path.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte))
}

/// The variables that hold lists, and what a preloaded library at `path` needs in each.
pub fn additions(path: &OsStr) -> [(&'static str, &OsStr); 2] {
    // AddressSanitizer otherwise refuses to start unless its library is the first loaded.
    [("LD_PRELOAD", path), ("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref())]
}

/// In the lists of options, the user's own come later and so win.
pub fn prepend(item: &OsStr, list: Option<&OsStr>) -> OsString {
    match list.filter(|list| !list.is_empty()) {
        Some(list)
            if list.as_bytes().split(|&byte| byte == b':').any(|it| it == item.as_bytes()) =>
        {
            list.into()
        }
        Some(list) => [item, ":".as_ref(), list].into_iter().collect(),
        None => item.into(),
    }
}

/// `Command` resets `SIGPIPE`, even if this command was started with it ignored.
fn keep_sigpipe(command: &mut Command) {
    // SAFETY: the action is plain data, and `sigaction` may be called between `fork` and `exec`.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
        command.pre_exec(move || {
            libc::sigaction(libc::SIGPIPE, &action, std::ptr::null_mut());
            Ok(())
        });
    }
}

pub fn cannot_start(command: &Command, error: &io::Error) -> String {
    format!("cannot start {:?}: {error}", command.get_program())
}
