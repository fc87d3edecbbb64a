//! Making a context current for one call, and noticing that other code has destroyed it.
//!
//! A primary context that is destroyed and made anew has the same pointer, and its allocations
//! get the same addresses, so a stale free would take someone else's memory. Only its id differs.

use std::sync::atomic::{AtomicBool, Ordering};

use super::current::{Pushed, Relaxed, current, twice};
use super::lent;
use super::sys::{CUcontext, code, cu};
use super::traits::Traits;
use crate::backend::{Binding, Class, DriverError, RawQueue, Result};

/// `CU_STREAM_PER_THREAD`. It and the two handles below it name a stream of the current context.
pub(super) const PER_THREAD_STREAM: usize = 2;

#[derive(Clone, Copy)]
pub(super) struct Context {
    pub(super) raw: usize,
    id: u64,
    pub(super) traits: Traits,
}

impl Context {
    /// # Safety
    ///
    /// `raw` must be a primary context, or one that outlives the result.
    pub(super) unsafe fn new(raw: CUcontext, traits: Traits) -> Result<Self> {
        let context = Self { raw: raw as usize, id: 0, traits };
        Ok(Self { id: context.current_id()?, ..context })
    }

    #[inline]
    fn current_id(&self) -> Result<u64> {
        let mut id = 0;
        // SAFETY: the context is alive or primary, and a destroyed primary one may be asked.
        unsafe { cu!(cuCtxGetId(self.raw as CUcontext, &mut id)) }?;
        Ok(id)
    }

    /// Fails if the context is no longer the one that was opened.
    #[inline(always)]
    pub(super) fn verify(&self) -> Result<()> {
        let lost = DriverError {
            call: "cuCtxGetId",
            code: code::CONTEXT_IS_DESTROYED,
            name: "the id of another context",
            class: Class::Lost,
        };
        match self.current_id() {
            Ok(id) if id == self.id => Ok(()),
            Err(error) if error.code != code::INVALID_CONTEXT => Err(error),
            _ => Err(lost),
        }
    }

    /// Makes the context current, unless it is.
    #[inline(always)]
    pub(super) fn bind(&self) -> Result<Option<Pushed>> {
        self.verify()?;
        if current()? == self.raw { Ok(None) } else { Pushed::new(self.raw).map(Some) }
    }

    /// Runs a launch, an allocation or a free on `queue`, in this context.
    ///
    /// With no context current, NVIDIA's driver 580 takes the stream's. That saves a push and a
    /// pop, which threads contend on. Nothing promises it, so a driver that refuses gets the push.
    #[inline(always)]
    pub(super) fn on_stream(
        &self,
        queue: &RawQueue,
        mut call: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        static DRIVER_REFUSED: AtomicBool = AtomicBool::new(false);
        self.verify()?;
        let current = current()?;
        if current == self.raw {
            return call();
        }
        let names_its_context = queue.0 > PER_THREAD_STREAM && self.traits.cuda_version >= 13_000;
        if current == 0 && names_its_context && !DRIVER_REFUSED.load(Ordering::Relaxed) {
            match call() {
                Err(error) if error.code == code::INVALID_CONTEXT => {
                    DRIVER_REFUSED.store(true, Ordering::Relaxed);
                }
                result => return result,
            }
        }
        let _pushed = Pushed::new(self.raw)?;
        call()
    }

    /// Makes the context current for the user's own calls.
    pub(super) fn lend(&self) -> Result<Binding> {
        self.verify()?;
        lent::begin(self.raw)
    }

    /// As [`Self::bind`], for calls that the user does not see coming: releases and polls. CUDA
    /// forbids many of them while any thread captures a stream, and voids the capture, unless
    /// the calling thread declares them harmless.
    #[inline]
    pub(super) fn bind_unseen(&self) -> Result<(Relaxed, Option<Pushed>)> {
        twice(|| Ok((Relaxed::new()?, self.bind()?)))
    }
}
