//! The driver functions that have been redirected. Entry `n` says where thunk `n` leads.
//!
//! Entries are added without a lock and never removed, so a thread may fork at any time.

mod slot;

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use self::slot::Slot;
use super::{Api, Name, Signature, Thread, libraries};
use crate::probe::thunk::{self, Arguments};

static FUNCTIONS: [Slot<Function>; thunk::COUNT] = [const { Slot::empty() }; _];

pub(crate) struct Function {
    pub name: Name,
    pub signature: Signature,
    /// How many words of arguments it takes.
    pub width: usize,
    /// Whether there is nothing to learn from a call of it, unless somebody observes.
    pub is_plain: bool,
    /// Zero once its library has been unloaded.
    real: AtomicUsize,
    was_called: AtomicBool,
    is_routine: AtomicBool,
}

impl Function {
    fn new(api: Api, name: Name, width: usize, real: usize) -> Self {
        let signature = api.model().describe(name);
        let is_plain = signature.callback.is_none()
            && !signature.effect.is_lookup()
            && !api.model().follows(&signature);
        Self {
            name,
            signature,
            width,
            is_plain,
            real: AtomicUsize::new(real),
            was_called: AtomicBool::new(false),
            is_routine: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn real(&self) -> usize {
        self.real.load(Relaxed)
    }

    /// Whether all that its first call does has been done, and later ones need only pass the fence.
    #[inline]
    pub fn is_routine(&self) -> bool {
        self.is_routine.load(Acquire)
    }

    pub fn set_routine(&self) {
        self.is_routine.store(true, Release);
    }

    /// Returns whether this is the function's first call.
    #[inline]
    pub fn note_call(&self) -> bool {
        !self.was_called.load(Relaxed) && !self.was_called.swap(true, Relaxed)
    }
}

#[inline]
pub(crate) fn get(number: usize) -> Option<&'static Function> {
    FUNCTIONS.get(number)?.get()
}

fn all() -> impl Iterator<Item = &'static Function> {
    (0..).map_while(get)
}

/// The thunk for a function. There is none if it is too wide, or if all are taken.
pub(super) fn wrap(api: Api, name: Name, width: usize, real: usize) -> Option<usize> {
    if real == 0 || thunk::is_thunk(real) || width > thunk::MOST_WORDS {
        return None;
    }
    for (number, entry) in FUNCTIONS.iter().enumerate() {
        let function = entry.get_or_fill(|| Function::new(api, name, width, real));
        if function.name == name && function.width == width {
            let previous = function.real.compare_exchange(0, real, Relaxed, Relaxed);
            if previous == Ok(0) || previous == Err(real) {
                return Some(thunk::address(number));
            }
        }
    }
    None
}

/// Lets the thunks of a library that was unloaded serve the same functions elsewhere.
pub(super) fn forget(library: &Range<usize>) {
    for function in all().filter(|function| library.contains(&function.real())) {
        function.real.store(0, Relaxed);
    }
}

/// A driver function that is called on this crate's own behalf, unseen by the program.
pub(super) struct OwnCall {
    api: Api,
    name: &'static str,
    address: AtomicUsize,
}

impl OwnCall {
    const MISSING: usize = 1;

    pub const fn new(api: Api, name: &'static str) -> Self {
        Self { api, name, address: AtomicUsize::new(0) }
    }

    /// Only a front that the program has called is sure to be loaded. The vendor's own is preferred
    /// to an embedded one, whose state the program's exit handlers may destroy.
    fn find(&self) -> Option<usize> {
        let named = all().filter(|function| function.name == Name::exported(self.name));
        let usable = named.map(Function::real).filter(|&real| libraries::is_pinned(real));
        usable.min_by_key(|&real| libraries::vendor_of(real).is_none())
    }

    /// Gives the function's status, or `None` if the driver does not have it.
    ///
    /// # Safety
    ///
    /// The arguments must be valid for the function.
    pub unsafe fn call(&self, arguments: &[usize]) -> Option<i32> {
        if self.address.load(Relaxed) == 0 {
            self.address.store(self.find().unwrap_or(Self::MISSING), Relaxed);
        }
        let function = Some(self.address.load(Relaxed)).filter(|&it| it != Self::MISSING)?;
        // SAFETY: the function's library is pinned, and the caller vouches for the arguments.
        let call = || unsafe { Arguments::new(arguments).pass_to(function) };
        Some(Thread::with(|thread| thread.in_driver(self.api, call)) as i32)
    }
}

/// Calls a driver function by name, as an [`OwnCall`].
///
/// Each use follows the function's declaration. It passes its own locals, and only handles that the
/// program is using in its current call, that it has not released, or that a model holds.
macro_rules! own_call {
    ($api:ident, $name:literal $(, $argument:expr)*) => {{
        use $crate::probe::api::{Api, functions::OwnCall};
        static FUNCTION: OwnCall = OwnCall::new(Api::$api, $name);
        let arguments = [$($argument as usize),*];
        // SAFETY: see the macro's description.
        unsafe { FUNCTION.call(&arguments) }
    }};
}
pub(super) use own_call;
