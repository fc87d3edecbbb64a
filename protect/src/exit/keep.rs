//! Keeps the vendors alive: what follows when one of their handlers or ELF destructors is due.

use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::record::Record;
use super::state::{self, HAS_BEGUN, IN_ELF_DESTRUCTORS, OBSERVER};
use super::{faults, tracing};
use crate::inject::{Image, loader, warn, without_signals};
use crate::request::is_protecting;
use crate::settings::{SETTINGS, trace};
use crate::vendor::{CUDA_DRIVER, Census, Vendor, cuda_releases, level_zero};

/// The process that is to say so if a pattern of `LASTCALL_KEEP` has matched nothing.
pub(crate) static REPORTER: AtomicU32 = AtomicU32::new(0);
/// Is set when vendors that must end have begun to.
static HAVE_ENDED: AtomicBool = AtomicBool::new(false);
/// The libraries whose ELF destructors the dynamic linker has set out to run.
static FINAL_CENSUS: OnceLock<&Census> = OnceLock::new();

/// Whether a vendor's handler that is due now is skipped.
pub(super) fn is_keeping() -> bool {
    is_protecting() && !HAVE_ENDED.load(Relaxed)
}

/// Takes the place of running a vendor's handler.
pub(super) fn skip(mut record: Record, vendor: &'static Vendor, census: &'static Census) {
    let handler = record.handler();
    record.skip(Some(vendor));
    tracing::skipped(&handler);
    if !handler.is_thread_local {
        take_over(census);
        if ptr::eq(vendor, &CUDA_DRIVER) {
            cuda_releases::answer(handler.registrant());
        }
    }
}

/// From here on the vendors live longer than they would have.
fn take_over(census: &Census) {
    static GENERATION: AtomicU64 = AtomicU64::new(0);
    if GENERATION.swap(census.generation, Relaxed) == census.generation {
        return;
    }
    tracing::libraries(census);
    // A destructor may have loaded the first vendor.
    faults::hold_from_now_on();
    if census.must_end.is_none() {
        level_zero::keep_contexts();
    }
}

/// Comes before each `dlclose`, and returns whether that may go ahead. A vendor whose teardown is
/// skipped still has threads, and must stay in the process.
///
/// # Safety
///
/// `handle` must be one that `dlopen` has returned.
pub(super) unsafe fn before_close(handle: *mut c_void) -> bool {
    if !HAS_BEGUN.load(Relaxed) || !is_keeping() || !SETTINGS.uses("pinning") {
        return true;
    }
    // Closing these runs no destructor any more. Pinning one would run its constructors again.
    if IN_ELF_DESTRUCTORS.load(Relaxed) {
        // SAFETY: the caller vouches for the handle.
        let address = unsafe { loader::address_in(handle) };
        return FINAL_CENSUS.get().is_none_or(|census| census.holding(address).is_none());
    }
    let libraries = Census::current().map_or(&[][..], |census| census.libraries);
    for library in libraries.iter().filter(|library| library.vendor().is_some()) {
        loader::pin(library.extent.start);
    }
    true
}

/// Runs before the executable's ELF destructors, which come before every library's.
pub(crate) extern "C-unwind" fn before_elf_destructors() {
    state::begin();
    if is_protecting() {
        report_unmatched_patterns();
        match Census::current() {
            Some(census) => keep_through_elf_destructors(census),
            None => trace!("left everything alone: no GPU library is loaded"),
        }
    }
    IN_ELF_DESTRUCTORS.store(true, Relaxed);
    if let Some(observer) = OBSERVER.get() {
        observer.elf_destructors_begin();
    }
}

fn keep_through_elf_destructors(census: &'static Census) {
    let _ = FINAL_CENSUS.set(census);
    take_over(census);
    let must_end = census.must_end.filter(|_| SETTINGS.uses("ending"));
    tracing::elf_destructors(must_end);
    let change = |image: &Image<'_>| {
        census.vendor_of(image.extent().start)?;
        // SAFETY: under the lock every image is relocated, and `end_vendors` is in a pinned one.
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
            let text = &pattern.text;
            warn(format_args!(
                "no library in this process matches `{text}`, so none was kept for it"
            ));
        }
    }
}
