//! Calls of the caller's drains and releases, with their context current.

use std::{mem, thread};

use lastcall_shutdown::Failure;

use crate::abi::Opaque;

/// A drain, release, bind or unbind.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Function(unsafe extern "C-unwind" fn(Opaque) -> i32);

/// An ancestor that is made current around a call.
#[derive(Clone, Copy)]
pub(crate) struct Context {
    pub(crate) handle: Opaque,
    pub(crate) bind: Function,
    pub(crate) unbind: Option<Function>,
}

impl Function {
    pub(crate) fn address(self) -> usize {
        self.0 as usize
    }

    /// # Safety
    ///
    /// Each function must have been given for its handle and be mapped, and both handles unreleased.
    pub(crate) unsafe fn call_in(
        self,
        context: Option<Context>,
        handle: Opaque,
    ) -> Result<i32, Failure> {
        // SAFETY: the caller's contract.
        unsafe {
            let Some(context) = context else { return Ok(self.call(handle)) };
            let code = context.bind.call(context.handle);
            if code != 0 {
                return Err(Failure::abandon(format_args!("its context's bind returned {code}")));
            }
            let result = self.call(handle);
            if let Some(unbind) = context.unbind {
                unbind.call(context.handle);
            }
            Ok(result)
        }
    }

    /// # Safety
    ///
    /// As for [`Self::call_in`].
    unsafe fn call(self, handle: Opaque) -> i32 {
        let guard = ParkOnUnwind;
        // SAFETY: the caller's contract.
        let result = unsafe { self.0(handle) };
        mem::forget(guard);
        result
    }
}

/// A Python that is ending calls `pthread_exit` on each thread that still runs its code, such as
/// ours in a release that overran the deadline. Unwinding any further would abort the process.
struct ParkOnUnwind;

impl Drop for ParkOnUnwind {
    fn drop(&mut self) {
        loop {
            thread::park();
        }
    }
}
