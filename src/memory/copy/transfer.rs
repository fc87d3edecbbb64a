//! Copies to and from pinned memory, which run while the host goes on.

use std::fmt;
use std::ops::{Range, RangeBounds};
use std::pin::Pin;
use std::task::{self, Poll};

use crate::backend::{Direction, Host, HostKind, Started};
use crate::base::handle;
use crate::memory::copy::{READ, WRITE, same_len};
use crate::memory::region::Region;
use crate::memory::slice::within;
use crate::track::Access;
use crate::{Error, Event, EventFuture, Pinned, Plain, Queue, Result, Slice, SliceMut};

#[allow(clippy::result_large_err, reason = "the error hands the memory back")]
impl Queue {
    /// Starts a copy from pinned memory to a buffer or range of the same length.
    #[track_caller]
    pub fn write_async<'a, T: Plain>(
        &self,
        to: impl Into<SliceMut<'a, T>>,
        from: Pinned<T>,
    ) -> Result<Transfer<T>, TransferError<T>> {
        self.write_range_async(to, from, ..)
    }

    /// As [`write_async`](Self::write_async), from a range of the pinned memory.
    #[track_caller]
    pub fn write_range_async<'a, T: Plain>(
        &self,
        to: impl Into<SliceMut<'a, T>>,
        from: Pinned<T>,
        range: impl RangeBounds<usize>,
    ) -> Result<Transfer<T>, TransferError<T>> {
        let to = to.into();
        let range = within(range, from.len(), WRITE)
            .and_then(|range| to.0.expect_source(range.len(), WRITE).map(|()| range));
        self.transfer(WRITE, range, to.region(), from, Direction::In)
    }

    /// Starts a copy from a buffer or range to pinned memory of the same length.
    #[track_caller]
    pub fn read_async<'a, T: Plain>(
        &self,
        from: impl Into<Slice<'a, T>>,
        to: Pinned<T>,
    ) -> Result<Transfer<T>, TransferError<T>> {
        self.read_range_async(from, to, ..)
    }

    /// As [`read_async`](Self::read_async), to a range of the pinned memory.
    #[track_caller]
    pub fn read_range_async<'a, T: Plain>(
        &self,
        from: impl Into<Slice<'a, T>>,
        to: Pinned<T>,
        range: impl RangeBounds<usize>,
    ) -> Result<Transfer<T>, TransferError<T>> {
        let from = from.into();
        let range = within(range, to.len(), READ)
            .and_then(|range| same_len(from.len(), range.len(), READ).map(|()| range));
        self.transfer(READ, range, from.region(Access::Read), to, Direction::Out)
    }

    #[track_caller]
    fn transfer<T: Plain>(
        &self,
        action: &'static str,
        range: Result<Range<usize>>,
        region: Region<'_>,
        host: Pinned<T>,
        direction: Direction,
    ) -> Result<Transfer<T>, TransferError<T>> {
        let started = range.and_then(|range| {
            let (queue, pinned) =
                (self.enter_uncaptured(action)?, handle::enter(&host.handle, action)?);
            queue.shared.expect_own(&pinned.shared, &host.handle, "pinned memory", action)?;
            let memory = region.enter(&queue, action)?;
            if let Some((device, host)) = memory.start().zip(pinned.memory.as_ref()) {
                // A transfer owns the host's memory, so its use needs no order.
                let uses = [memory.usage(), (&pinned.usage, Access::Read)];
                let start = host.as_ptr().wrapping_add(range.start * size_of::<T>());
                let host = Host { start, direction, kind: HostKind::Pinned };
                // SAFETY: both ranges have this length, and the transfer keeps the host's memory
                // from its user until the copy has ended.
                let started = queue.submit(action, &uses, |driver, queue| unsafe {
                    driver.copy_host(queue, host, device, region.bytes)
                })?;
                if let Started::Running(copy) = started {
                    pinned.set_last_copy(copy);
                }
            }
            Ok(queue)
        });
        match started {
            Err(error) => Err(TransferError { error: error.about(&host.handle), host: Some(host) }),
            Ok(_pass) => match self.record() {
                Ok(event) => Ok(Transfer { host, event }),
                Err(error) => Err(TransferError { error, host: None }),
            },
        }
    }
}

/// A copy that is running, and owns its host memory until it ends.
///
/// It can be waited for, or awaited. Dropping it lets the copy go on, and frees the memory afterwards.
#[derive(Debug)]
#[must_use = "waiting for a transfer is the only way to get its memory back"]
pub struct Transfer<T: Plain> {
    host: Pinned<T>,
    event: Event,
}

impl<T: Plain> Transfer<T> {
    /// The event that completes when the copy has ended.
    pub fn event(&self) -> &Event {
        &self.event
    }

    /// Blocks until the copy has ended, and returns the memory.
    pub fn wait(self) -> Result<Pinned<T>> {
        self.event.wait().map(|()| self.host)
    }
}

impl<T: Plain> IntoFuture for Transfer<T> {
    type Output = Result<Pinned<T>>;
    type IntoFuture = TransferFuture<T>;

    fn into_future(self) -> TransferFuture<T> {
        TransferFuture { host: Some(self.host), event: self.event.into_future() }
    }
}

/// A [`Transfer`] that is being awaited. It gives the memory back, as [`Transfer::wait`] does.
#[derive(Debug)]
#[must_use = "a future does nothing unless it is awaited"]
pub struct TransferFuture<T: Plain> {
    host: Option<Pinned<T>>,
    event: EventFuture,
}

// It holds no `T`, only the handle of memory that has some.
impl<T: Plain> Unpin for TransferFuture<T> {}

impl<T: Plain> Future for TransferFuture<T> {
    type Output = Result<Pinned<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Self::Output> {
        task::ready!(Pin::new(&mut self.event).poll(context))?;
        let is_spent = || Error::invalid("await a transfer", "it has returned its memory already");
        Poll::Ready(self.host.take().ok_or_else(is_spent))
    }
}

/// Why a [`Transfer`] did not start. `?` turns it into an [`Error`].
#[derive(thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct TransferError<T: Plain> {
    /// What went wrong.
    pub error: Error,
    /// The host memory, unless the driver failed after the copy had begun to use it.
    pub host: Option<Pinned<T>>,
}

impl<T: Plain> fmt::Debug for TransferError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransferError")
            .field("error", &self.error)
            .field("host", &self.host)
            .finish()
    }
}

impl<T: Plain> From<TransferError<T>> for Error {
    fn from(failed: TransferError<T>) -> Self {
        failed.error
    }
}
