//! `lastcall env`: prints the shell lines that protect every process started after them.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::Command;

use crate::console::CLEAN;
use crate::launch;

pub fn command() -> Command {
    Command::new("env")
        .about("Print shell lines that protect every program started afterwards, as `run` does one")
        .override_usage("eval \"$(lastcall env)\"")
}

pub fn main() -> Result<u8, String> {
    lastcall_protect::install::check_glibc().map_err(|error| error.to_string())?;
    let library = find_library()?;
    let lines = launch::additions(library.as_os_str()).map(|(name, item)| line(name, item));
    io::stdout().write_all(&lines.concat()).map_err(|error| format!("cannot print: {error}"))?;
    Ok(CLEAN)
}

/// Each package has it in the `lib` beside the command's `bin`.
fn find_library() -> Result<PathBuf, String> {
    let own = std::env::current_exe();
    let own = own.map_err(|error| format!("cannot find this command's own file: {error}"))?;
    let library =
        own.ancestors().nth(2).unwrap_or("/".as_ref()).join("lib").join(launch::PROTECTION);
    if let Err(error) = File::open(&library) {
        return Err(format!(
            "cannot read {library:?}: {error}. The wheel and the archive have that library, but \
             `cargo install` and `pip install --target` leave it out. Copy it there from the \
             archive, or build it with `capi/install`"
        ));
    }
    if !launch::is_listable(&library) {
        return Err(format!(
            "{library:?} has a space, `:` or `$`, which LD_PRELOAD cannot take. Install lastcall \
             in another folder, or use `lastcall run`"
        ));
    }
    Ok(library)
}

/// Puts `item` first in the variable's list, unless it is there. The shell decides that, so the line
/// can be saved, and evaluated again or elsewhere.
fn line(name: &str, item: &OsStr) -> Vec<u8> {
    let pieces = Vec::from_iter(item.as_bytes().split(|&byte| byte == b'\''));
    let quoted = [b"'", &*pieces.join(&b"'\\''"[..]), b"'"].concat();
    [
        format!("case \":${{{name}-}}:\" in *:").as_bytes(),
        &quoted,
        format!(":*) ;; *) {name}=").as_bytes(),
        &quoted,
        format!("\"${{{name}:+:${name}}}\" ;; esac; export {name};\n").as_bytes(),
    ]
    .concat()
}
