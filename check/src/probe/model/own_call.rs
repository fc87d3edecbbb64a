//! The driver calls that the probe makes by itself.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::api::Api;
use super::functions::{self, Function};
use super::libraries;
use super::signature::Name;
use super::thread::Thread;
use crate::probe::thunk::Arguments;

/// A driver function that is called on the probe's own behalf, unseen by the program.
pub struct OwnCall {
    api: &'static Api,
    name: &'static str,
    address: AtomicUsize,
}

impl OwnCall {
    const MISSING: usize = 1;

    pub const fn new(api: &'static Api, name: &'static str) -> Self {
        Self { api, name, address: AtomicUsize::new(0) }
    }

    /// Only a front that the program has called is sure to be loaded. The vendor's own is preferred
    /// to an embedded one, whose state the program's exit handlers may destroy.
    fn find(&self) -> Option<usize> {
        let named = functions::all()
            .filter(|function| function.signature.name == Name::exported(self.name));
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
    ($api:expr, $name:literal $(, $argument:expr)*) => {{
        use $crate::probe::model::OwnCall;
        static FUNCTION: OwnCall = OwnCall::new(&$api, $name);
        let arguments = [$($argument as usize),*];
        // SAFETY: see the macro's description.
        unsafe { FUNCTION.call(&arguments) }
    }};
}
pub(crate) use own_call;
