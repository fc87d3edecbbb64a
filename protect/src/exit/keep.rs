//! Keeps the vendors alive: what follows when one of their handlers or ELF destructors is due.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use super::faults;
use super::handler::Handler;
use super::record::Record;
use super::state::{self, IN_ELF_DESTRUCTORS, OBSERVER};
use crate::inject::{Image, loader, lock, warn, without_signals};
use crate::request::is_protecting;
use crate::settings::{SETTINGS, trace};
use crate::vendor::{CUDA_DRIVER, Census, Role, Vendor, cuda_releases, level_zero};

/// How many of a library's skipped handlers a trace names. LLVM has thousands.
const TRACED_HANDLERS: usize = 3;

/// The process that is to say so if a pattern of `LASTCALL_KEEP` has matched nothing.
pub(crate) static REPORTER: AtomicU32 = AtomicU32::new(0);
/// Is set when vendors that must end have begun to.
static HAVE_ENDED: AtomicBool = AtomicBool::new(false);

/// Whether a vendor's handler that is due now is skipped.
pub(super) fn is_keeping() -> bool {
    is_protecting() && !HAVE_ENDED.load(Relaxed)
}

/// Takes the place of running a vendor's handler.
pub(super) fn skip(mut record: Record, vendor: &'static Vendor, census: &'static Census) {
    let handler = record.handler();
    record.skip(Some(vendor));
    if SETTINGS.traces {
        without_signals(|| trace_handler(&handler, census));
    }
    if !handler.is_thread_local {
        take_over(census);
        if ptr::eq(vendor, &CUDA_DRIVER) {
            cuda_releases::answer(handler.registrant());
        }
    }
}

/// From here on the vendors live longer than they would have.
fn take_over(census: &'static Census) {
    static TAKEN: AtomicPtr<Census> = AtomicPtr::new(ptr::null_mut());
    let current = ptr::from_ref(census).cast_mut();
    let previous = TAKEN.swap(current, Relaxed);
    if previous == current {
        return;
    }
    // A destructor may have loaded the first vendor.
    faults::hold_from_now_on(census);
    without_signals(|| {
        for library in &census.libraries {
            let path = library.describe();
            match library.role {
                Role::Vendor(vendor) => {
                    // A library whose threads still run must not be unloaded by a later `dlclose`.
                    if !IN_ELF_DESTRUCTORS.load(Relaxed) && SETTINGS.uses("pinning") {
                        loader::pin(&library.path);
                    }
                    trace_once(|| format!("kept {path} ({})", vendor.name));
                }
                Role::Shared => {
                    trace_once(|| format!("left {path} alone: the program may use it too"))
                }
                Role::Program => {}
            }
        }
        level_zero::keep_contexts();
    });
}

/// Runs before the executable's ELF destructors, which come before every library's.
pub(crate) extern "C-unwind" fn before_elf_destructors() {
    state::begin();
    IN_ELF_DESTRUCTORS.store(true, Relaxed);
    if is_protecting() {
        report_unmatched_patterns();
        match Census::current() {
            Some(census) => keep_through_elf_destructors(census),
            None => trace!("left everything alone: no library of a GPU vendor is loaded"),
        }
    }
    if let Some(observer) = OBSERVER.get() {
        observer.elf_destructors_begin();
    }
}

fn keep_through_elf_destructors(census: &'static Census) {
    take_over(census);
    let must_end = census.must_end.as_ref().filter(|_| SETTINGS.uses("ending"));
    match must_end {
        Some(why) => trace!("the skipped handlers will run after the program's, since {why}"),
        None => trace!("skipping the ELF destructors of the libraries that are kept"),
    }
    let change = |image: &Image<'_>| {
        census.vendor_of(image.extent().start)?;
        // SAFETY: under the lock every image is relocated, and this one is pinned.
        let changed = unsafe {
            match must_end {
                Some(_) => image.precede_destructors(end_vendors),
                None => image.cancel_destructors(),
            }
        };
        changed.err()
    };
    let failure = without_signals(|| loader::with_lock(|| Image::find(change)));
    if let Ok(Some(error)) | Err(error) = failure {
        trace!("left some ELF destructors alone: {error}");
    }
}

/// Runs before the first of the vendors' own ELF destructors, if they must end.
extern "C-unwind" fn end_vendors() {
    if !HAVE_ENDED.swap(true, Relaxed) {
        Record::run_skipped(|handler| !handler.is_thread_local);
    }
}

fn report_unmatched_patterns() {
    if REPORTER.load(Relaxed) != std::process::id() && !SETTINGS.traces {
        return;
    }
    for pattern in &SETTINGS.keep {
        if Image::find(|image| pattern.matches(image.path).then_some(())).is_none() {
            warn(format_args!(
                "no library in this process matches `{}`, so none was kept for it",
                pattern.text
            ));
        }
    }
}

fn trace_handler(handler: &Handler, census: &Census) {
    let function = handler.function as usize;
    let Some(library) = census.holding(handler.registrant()).or(census.holding(function)) else {
        return;
    };
    let path = library.describe();
    let kind = if handler.is_thread_local { "thread-local destructor" } else { "exit handler" };
    match count(format!("{kind} {path}")) {
        ..=TRACED_HANDLERS if library.extent.contains(&function) => {
            trace!("skipped the {kind} at {:#x} in {path}", function - library.extent.start);
        }
        ..=TRACED_HANDLERS => trace!("skipped one {kind} of {path}, whose code is elsewhere"),
        _ => trace_once(|| format!("skipping every further {kind} of {path}")),
    }
}

fn trace_once(line: impl FnOnce() -> String) {
    if let Some(line) = SETTINGS.traces.then(line).filter(|line| count(line.clone()) == 1) {
        trace!("{line}");
    }
}

/// How often this has been called with `key`.
fn count(key: String) -> usize {
    static COUNTS: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());
    *lock(&COUNTS).entry(key).and_modify(|count| *count += 1).or_insert(1)
}
