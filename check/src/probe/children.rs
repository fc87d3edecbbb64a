//! Keeps the probe in the environment of the programs that this one starts.
//!
//! Scripts often set `LD_PRELOAD` without keeping its old value. Under `check`, a child with a fresh
//! environment gets the probe too, since a verdict that left it out would mislead. Under `run` such
//! a child is left alone: it may be meant for a sandbox in which the probe's file does not exist.

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::OnceLock;
use std::{iter, ptr};

use lastcall_protect::hooks;
use lastcall_protect::inject::{AnyHook, Hook, Image};

use super::record::stack::own_image;
use crate::launch::{additions, prepend};
use crate::mode::Mode;

type Strings = *const *const c_char;
type Exec = unsafe extern "C" fn(usize, Strings, Strings) -> c_int;
type ExecInherited = unsafe extern "C" fn(usize, Strings) -> c_int;
type Spawn = unsafe extern "C" fn(usize, usize, usize, usize, Strings, Strings) -> c_int;

unsafe extern "C" {
    static environ: Strings;
}

hooks! {
    static EXECVE: Exec = "execve" => execve;
    static EXECVPE: Exec = "execvpe" => execvpe;
    static FEXECVE: Exec = "fexecve" => fexecve;
    static EXECV: ExecInherited = "execv" => execv;
    static EXECVP: ExecInherited = "execvp" => execvp;
    static SPAWN: Spawn = "posix_spawn" => spawn;
    static SPAWNP: Spawn = "posix_spawnp" => spawnp;
}

pub static HOOKS: [&dyn AnyHook; 7] =
    [&EXECVE, &EXECVPE, &FEXECVE, &EXECV, &EXECVP, &SPAWN, &SPAWNP];

static PROBE: OnceLock<Probe> = OnceLock::new();

struct Probe {
    path: OsString,
    /// The mode for a child whose environment has none.
    fresh_mode: Option<OsString>,
}

pub fn prepare(mode: &Mode) {
    let mut path = OsString::new();
    Image::each(|image| {
        if image.extent().contains(&own_image().start) {
            path = OsStr::from_bytes(image.path.to_bytes()).into();
        }
    });
    let fresh_mode = (!matches!(mode, Mode::Run { .. })).then(|| mode.encode());
    PROBE.get_or_init(|| Probe { path, fresh_mode });
}

/// # Safety
///
/// `environment` must be null, or a list of C strings that ends with null.
unsafe fn entries<'a>(environment: Strings) -> impl Iterator<Item = &'a CStr> + Clone {
    (0..).map_while(move |index| {
        // SAFETY: reading stops at the list's end.
        unsafe {
            let entry = *environment.as_ref().map(|_| environment.add(index))?;
            (!entry.is_null()).then(|| CStr::from_ptr(entry))
        }
    })
}

fn value_of<'a>(entry: &'a CStr, name: &str) -> Option<&'a OsStr> {
    let value = entry.to_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")?;
    Some(OsStr::from_bytes(value))
}

/// Calls `start` with `environment`, or with a copy that has the probe again. Only the copy
/// allocates, which is best avoided between `vfork` and `exec`.
///
/// # Safety
///
/// As for [`entries`].
unsafe fn with_probe(environment: Strings, start: impl FnOnce(Strings) -> c_int) -> c_int {
    let Some(probe) = PROBE.get() else { return start(environment) };
    // SAFETY: the caller vouches for the list.
    let old = unsafe { entries(environment) };
    let get = |name| old.clone().find_map(|entry| value_of(entry, name));
    let preloaded = get("LD_PRELOAD").unwrap_or_default().as_bytes();
    let has_probe =
        preloaded.split(|byte| b": ".contains(byte)).any(|it| it == probe.path.as_bytes());
    let mode = match (get(Mode::VARIABLE), &probe.fresh_mode) {
        (Some(_), _) if has_probe => return start(environment),
        (Some(mode), _) => mode,
        (None, Some(mode)) => mode,
        (None, None) => return start(environment),
    };

    let lists = additions(&probe.path).map(|(name, item)| (name, prepend(item, get(name))));
    let changes: Vec<_> = iter::once((Mode::VARIABLE, mode.into())).chain(lists).collect();
    let entry = |(name, value): &(&str, OsString)| {
        let text: OsString = [name.as_ref(), "=".as_ref(), value.as_os_str()].into_iter().collect();
        CString::new(text.into_vec()).ok()
    };
    let changed: Vec<_> = changes.iter().filter_map(entry).collect();
    let kept = old.filter(|entry| changes.iter().all(|(name, _)| value_of(entry, name).is_none()));
    let pointers = kept.map(CStr::as_ptr).chain(changed.iter().map(|entry| entry.as_ptr()));
    start(pointers.chain([ptr::null()]).collect::<Vec<_>>().as_ptr())
}

unsafe extern "C" fn execve(path: usize, arguments: Strings, environment: Strings) -> c_int {
    // SAFETY: this is the caller's own call, with its environment or a copy.
    unsafe { with_probe(environment, |list| EXECVE.original()(path, arguments, list)) }
}

unsafe extern "C" fn execvpe(file: usize, arguments: Strings, environment: Strings) -> c_int {
    // SAFETY: as in `execve`.
    unsafe { with_probe(environment, |list| EXECVPE.original()(file, arguments, list)) }
}

unsafe extern "C" fn fexecve(descriptor: usize, arguments: Strings, environment: Strings) -> c_int {
    // SAFETY: as in `execve`.
    unsafe { with_probe(environment, |list| FEXECVE.original()(descriptor, arguments, list)) }
}

unsafe extern "C" fn execv(path: usize, arguments: Strings) -> c_int {
    // SAFETY: this is what libc's function does.
    unsafe { execve(path, arguments, environ) }
}

unsafe extern "C" fn execvp(file: usize, arguments: Strings) -> c_int {
    // SAFETY: this is what libc's function does.
    unsafe { execvpe(file, arguments, environ) }
}

unsafe extern "C" fn spawn(
    pid: usize,
    path: usize,
    actions: usize,
    attributes: usize,
    arguments: Strings,
    environment: Strings,
) -> c_int {
    let spawn = SPAWN.original();
    // SAFETY: as in `execve`.
    unsafe {
        with_probe(environment, |list| spawn(pid, path, actions, attributes, arguments, list))
    }
}

unsafe extern "C" fn spawnp(
    pid: usize,
    file: usize,
    actions: usize,
    attributes: usize,
    arguments: Strings,
    environment: Strings,
) -> c_int {
    let spawn = SPAWNP.original();
    // SAFETY: as in `execve`.
    unsafe {
        with_probe(environment, |list| spawn(pid, file, actions, attributes, arguments, list))
    }
}
