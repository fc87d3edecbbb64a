//! The driver functions that have been redirected. Entry `n` says where thunk `n` leads.
//!
//! Entries are added without a lock and never removed, so a thread may fork at any time.

mod slot;

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use self::slot::Slot;
use super::interface::Model;
use super::signature::{Effect, Name, Signature};
use crate::probe::record::file::report_unseen;
use crate::probe::thunk;

static FUNCTIONS: [Slot<Function>; thunk::COUNT] = [const { Slot::empty() }; _];
static IS_WANTED: OnceLock<fn(&Signature) -> bool> = OnceLock::new();

pub struct Function {
    pub model: &'static dyn Model,
    pub signature: Signature,
    /// How many words of arguments it takes.
    pub width: usize,
    /// Zero once its library has been unloaded.
    real: AtomicUsize,
    was_called: AtomicBool,
}

impl Function {
    #[inline]
    pub fn real(&self) -> usize {
        self.real.load(Relaxed)
    }

    /// Returns whether this is the function's first call.
    #[inline]
    pub fn note_call(&self) -> bool {
        !self.was_called.load(Relaxed) && !self.was_called.swap(true, Relaxed)
    }
}

#[inline]
pub fn get(number: usize) -> Option<&'static Function> {
    FUNCTIONS.get(number)?.get()
}

pub fn all() -> impl Iterator<Item = &'static Function> {
    (0..).map_while(get)
}

/// From now on, only these functions and the lookups get a thunk.
pub fn wrap_only(is_wanted: fn(&Signature) -> bool) {
    IS_WANTED.get_or_init(|| is_wanted);
}

/// The thunk for a function, if it is to have one. One that is not wanted still gets an entry, so that
/// the probe can call it.
pub fn wrap(model: &'static dyn Model, name: Name, width: usize, real: usize) -> Option<usize> {
    static HAS_RUN_OUT: AtomicBool = AtomicBool::new(false);
    if real == 0 || thunk::number(real).is_some() || width > thunk::MOST_WORDS {
        return None;
    }
    let new = || Function {
        model,
        signature: model.describe(name),
        width,
        real: AtomicUsize::new(real),
        was_called: AtomicBool::new(false),
    };
    for (number, entry) in FUNCTIONS.iter().enumerate() {
        let function = entry.get_or_fill(new);
        if function.signature.name == name && function.width == width {
            let previous = function.real.compare_exchange(0, real, Relaxed, Relaxed);
            if previous == Ok(0) || previous == Err(real) {
                let is_wanted = matches!(function.signature.effect, Effect::Lookup { .. })
                    || IS_WANTED.get().is_none_or(|is_wanted| is_wanted(&function.signature));
                return is_wanted.then(|| thunk::address(number));
            }
        }
    }
    if !HAS_RUN_OUT.swap(true, Relaxed) {
        report_unseen(&format!(
            "it has more than {} driver functions, so the calls of {} and of those loaded after it are not seen",
            thunk::COUNT,
            name.text
        ));
    }
    None
}

/// Lets the thunks of a library that was unloaded serve the same functions elsewhere.
pub fn forget(library: &Range<usize>) {
    for function in all().filter(|function| library.contains(&function.real())) {
        function.real.store(0, Relaxed);
    }
}
