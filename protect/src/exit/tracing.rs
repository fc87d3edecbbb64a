//! What `LASTCALL_TRACE` says of the libraries and their handlers.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::handler::Handler;
use crate::inject::{Image, lock, without_signals};
use crate::settings::{SETTINGS, trace};
use crate::vendor::{Census, Reason, Role};

/// How many of a library's skipped handlers are named. LLVM has thousands.
const NAMED_HANDLERS: usize = 3;

pub(super) fn libraries(census: &Census) {
    for library in census.libraries.iter().filter(|_| SETTINGS.traces) {
        let path = path_of(library.extent.start);
        match library.role {
            Role::Vendor(vendor) => say_once(format!("kept {path} ({})", vendor.name)),
            Role::Shared => say_once(format!("left {path} alone: the program may use it too")),
            Role::Program => {}
        }
    }
}

pub(super) fn skipped(handler: &Handler) {
    if !SETTINGS.traces {
        return;
    }
    let function = handler.function as usize;
    let path = path_of(if handler.registrant() == 0 { function } else { handler.registrant() });
    let kind = if handler.is_thread_local { "thread-local destructor" } else { "exit handler" };
    if count(format!("{kind} {path}")) > NAMED_HANDLERS {
        return say_once(format!("skipping every further {kind} of {path}"));
    }
    let offset = Image::holding(function, |image| function - image.bias).unwrap_or(function);
    match path_of(function) {
        code if code == path => trace!("skipped the {kind} at {offset:#x} in {path}"),
        code => trace!("skipped the {kind} at {offset:#x} in {code}, which {path} registered"),
    }
}

pub(super) fn elf_destructors(must_end: Option<Reason>) {
    let later = "the skipped handlers will run after the program's, since";
    match must_end {
        Some(Reason::Variable(name)) => trace!("{later} {name} is set"),
        Some(Reason::SharedLibrary) => {
            trace!("{later} the program uses a library that the driver needs")
        }
        None => trace!("skipping the ELF destructors of the libraries that are kept"),
    }
}

fn path_of(address: usize) -> String {
    let path = Image::holding(address, |image| image.path.to_string_lossy().into_owned());
    path.filter(|path| !path.is_empty()).unwrap_or_else(|| "the executable".into())
}

fn say_once(line: String) {
    if count(line.clone()) == 1 {
        trace!("{line}");
    }
}

/// How often this has been called with `key`.
fn count(key: String) -> usize {
    static COUNTS: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());
    without_signals(|| *lock(&COUNTS).entry(key).and_modify(|count| *count += 1).or_insert(1))
}
