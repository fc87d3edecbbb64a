//! The state that CUDA keeps for each thread: its stack of contexts, and its capture mode.

use std::ffi::c_int;
use std::ptr;

use super::sys::{CUcontext, cu, value};
use crate::backend::Result;

/// This thread's current context, or 0.
#[inline(always)]
pub(super) fn current() -> Result<usize> {
    let mut current = ptr::null_mut();
    // SAFETY: the pointer is valid to write.
    unsafe { cu!(cuCtxGetCurrent(&mut current)) }?;
    Ok(current as usize)
}

/// An entry on this thread's stack of contexts, which is popped on drop.
pub(super) struct Pushed(());

impl Pushed {
    /// The caller has verified the context.
    #[inline]
    pub(super) fn new(context: usize) -> Result<Self> {
        // SAFETY: the context is alive.
        unsafe { cu!(cuCtxPushCurrent_v2(context as CUcontext)) }?;
        Ok(Self(()))
    }
}

impl Drop for Pushed {
    fn drop(&mut self) {
        // SAFETY: the pointer is valid to write. If it fails for good there is nobody to tell.
        let _ = twice(|| unsafe { cu!(cuCtxPopCurrent_v2(&mut ptr::null_mut())) });
    }
}

/// Repeats a step around a release if it fails. It has no effect then, and giving up would
/// leak the object. A failure that lasts also keeps the context from being released under it.
#[inline]
pub(super) fn twice<T>(prepare: impl Fn() -> Result<T>) -> Result<T> {
    prepare().or_else(|_| prepare())
}

/// Keeps the thread in the relaxed capture mode, and holds the mode to go back to.
pub(super) struct Relaxed(c_int);

impl Relaxed {
    #[inline]
    pub(super) fn new() -> Result<Self> {
        let mut mode = value::STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is valid, and holds a mode.
        unsafe { cu!(cuThreadExchangeStreamCaptureMode(&mut mode)) }?;
        Ok(Self(mode))
    }
}

impl Drop for Relaxed {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the pointer is valid, and holds a mode.
        let _ = unsafe { cu!(cuThreadExchangeStreamCaptureMode(&mut self.0)) };
    }
}
