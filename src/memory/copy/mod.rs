//! Moving data between the host and buffers, and between buffers.

pub(crate) mod rect;
pub(crate) mod staged;
pub(crate) mod transfer;

use std::ops::RangeBounds;
use std::sync::Arc;

use self::staged::bytes_of;
use crate::backend::{Direction, Host, HostKind, QueueOptions, Started};
use crate::base::handle;
use crate::base::plain::Private;
use crate::memory::region::{Operand, Region};
use crate::queue::QueueNode;
use crate::track::{Access, Turns};
use crate::{Buffer, Error, Plain, Queue, Result, Slice, SliceMut};

impl Queue {
    /// Allocates a buffer that holds `data`. It blocks as [`write`](Self::write) does.
    #[track_caller]
    pub fn upload<T: Plain>(&self, data: &[T]) -> Result<Buffer<T>> {
        self.alloc_with(data.len(), |buffer| self.write(buffer, data))
    }

    /// As [`upload`](Self::upload), but it waits no more than [`write_nowait`](Self::write_nowait).
    #[track_caller]
    pub fn upload_nowait<T: Plain>(&self, data: &[T]) -> Result<Buffer<T>> {
        self.alloc_with(data.len(), |buffer| self.write_nowait(buffer, data))
    }

    /// Returns the elements of a buffer or a range. It blocks as [`read`](Self::read) does.
    pub fn download<'a, T: Plain>(&self, from: impl Into<Slice<'a, T>>) -> Result<Vec<T>> {
        let from = from.into();
        // SAFETY: the copy fills all of the vector, which is as long as the range.
        unsafe { filled_vec(from.len(), |to| self.copy_host(from.region(Access::Read), to.start)) }
    }

    /// Copies `data` to a buffer or a range, and blocks until the queue has finished.
    ///
    /// Even if waiting fails, it returns only once the driver shows that it has let go of `data`.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the lengths differ.
    pub fn write<'a, T: Plain>(&self, to: impl Into<SliceMut<'a, T>>, data: &[T]) -> Result<()> {
        let to = to.into();
        to.0.expect_source(data.len(), WRITE)?;
        // SAFETY: the slice is as long as the range.
        unsafe { self.copy_host(to.region(), data.as_ptr().cast_mut().cast()) }
    }

    /// Starts a copy of `data` to a buffer or a range, and does not wait for the queue.
    ///
    /// The data is first copied to pinned memory, which the context allocates in steps of 4 MiB and
    /// keeps. The call waits only if this queue has 256 MiB of that still on their way.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the lengths differ, and [`Error::OutOfMemory`] if there is no
    /// pinned memory. Part of the data may have been written by then.
    pub fn write_nowait<'a, T: Plain>(
        &self,
        to: impl Into<SliceMut<'a, T>>,
        data: &[T],
    ) -> Result<()> {
        let to = to.into();
        to.0.expect_source(data.len(), WRITE)?;
        self.enter_uncaptured(WRITE)?.write_staged(to.region(), WRITE, bytes_of(data))
    }

    /// Copies a buffer or a range into `data`, and blocks as [`write`](Self::write) does.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the lengths differ.
    pub fn read<'a, T: Plain>(&self, from: impl Into<Slice<'a, T>>, data: &mut [T]) -> Result<()> {
        let from = from.into();
        same_len(from.len(), data.len(), READ).map_err(|error| error.about(from.handle))?;
        // SAFETY: the slice is as long as the range and borrowed exclusively, and `Plain` makes
        // the bytes values.
        unsafe { self.copy_host(from.region(Access::Read), data.as_mut_ptr().cast()) }
    }

    /// Copies between buffers or ranges. `to` must be in this queue's context.
    ///
    /// `from` may be in any context, of any backend or runtime. Within one context the copy
    /// does not block. Between two it does: it is one copy of the driver's if both are CUDA's, from
    /// card to card where those are linked, and otherwise goes through pinned memory.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the lengths differ.
    #[track_caller]
    pub fn copy<'a, T: Plain>(
        &self,
        from: impl Into<Slice<'a, T>>,
        to: impl Into<SliceMut<'a, T>>,
    ) -> Result<()> {
        let (from, to) = (from.into(), to.into());
        to.0.expect_source(from.len(), COPY)?;
        let (from, to) = (from.region(Access::Read), to.region());
        let (queue, source) = (self.enter(COPY)?, handle::enter(from.handle, COPY)?);
        if Arc::ptr_eq(&queue.shared, &source.shared) {
            return self.copy_bytes(from, to);
        }

        let queue = self.enter_uncaptured(COPY)?;
        let source = Operand { memory: source, region: from };
        let target = to.enter(&queue, COPY)?;
        let turns = Turns::take(&[source.usage(), target.usage()]);
        if queue.copy_from_peer(&source, &target)? {
            return Ok(());
        }
        let options = QueueOptions { is_timed: false, priority: 0 };
        let reader = Queue::own(&source.memory.shared, options)?;
        // SAFETY: a piece has room for `bytes`, and is nobody else's.
        queue.write_staged(to, COPY, |offset, piece, bytes| unsafe {
            reader.copy_host(Region { offset: from.offset + offset, bytes, ..from }, piece)
        })?;
        drop(turns);
        queue.finish(COPY)
    }

    /// Copies a range of a buffer or slice to the place that starts at `to` in the same one. The two
    /// may overlap, at the cost of a temporary buffer. It does not block.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if either is out of bounds.
    #[track_caller]
    pub fn copy_within<'a, T: Plain>(
        &self,
        data: impl Into<SliceMut<'a, T>>,
        from: impl RangeBounds<usize>,
        to: usize,
    ) -> Result<()> {
        let data = data.into().0;
        let from = data.slice(from)?;
        let to = SliceMut(data.slice(to..to.saturating_add(from.len()))?);
        let queue = self.enter(COPY)?;
        let (source, target) = (from.region(Access::Read), to.region());
        if source.offset.abs_diff(target.offset) >= source.bytes {
            return self.copy_bytes(source, target);
        }
        let memory = target.enter(&queue, COPY)?;
        let _turns = Turns::take(&[memory.usage()]);
        let temporary = self.alloc_with(from.len(), |buffer: &mut Buffer<T>| {
            self.copy_bytes(source, SliceMut::from(buffer).region())
        })?;
        self.copy_bytes(Slice::from(&temporary).region(Access::Read), target)
    }

    /// Allocates a buffer that holds a [`copy`](Self::copy) of one from any context.
    #[track_caller]
    pub fn import<'a, T: Plain>(&self, from: impl Into<Slice<'a, T>>) -> Result<Buffer<T>> {
        let from = from.into();
        self.alloc_with(from.len(), |buffer| self.copy(from, buffer))
    }

    /// Sets every element of a buffer or a range to `value`.
    ///
    /// It does not block if the driver has a fill for the type: CUDA for 1, 2 and 4 bytes, OpenCL
    /// for powers of two up to 128, and both for a value whose bytes are all the same.
    pub fn fill<'a, T: Plain>(&self, to: impl Into<SliceMut<'a, T>>, value: T) -> Result<()> {
        let (to, size) = (to.into(), size_of::<T>());
        let (queue, all) = (self.enter(FILL)?, to.region());
        let pattern = if all.bytes == 0 { Some(&[0][..]) } else { fill_pattern(&value) };
        if let Some(pattern) = pattern
            && self.fill_bytes(all, pattern)?
        {
            return Ok(());
        }

        let memory = all.enter(&queue, FILL)?;
        let _turns = Turns::take(&[memory.usage()]);
        let value = std::ptr::from_ref(&value).cast_mut().cast();
        // SAFETY: the range is not empty, so it starts with one element.
        unsafe { self.copy_host(Region { bytes: size, ..all }, value) }?;
        doublings(all, size).try_for_each(|(from, to)| self.copy_bytes(from, to))
    }

    /// Returns `false` if the driver has no fill for a pattern of this length, which must be one
    /// byte or one element.
    pub(crate) fn fill_bytes(&self, to: Region<'_>, pattern: &[u8]) -> Result<bool> {
        let queue = self.enter(FILL)?;
        let memory = to.enter(&queue, FILL)?;
        let Some(start) = memory.start() else { return Ok(true) };
        if !queue.shared.driver.has_fill(start, pattern.len()) {
            return Ok(false);
        }
        // SAFETY: a region is in bounds, and made of whole elements.
        let filled = queue.submit(FILL, &[memory.usage()], |driver, queue| unsafe {
            driver.fill(queue, start, pattern, to.bytes)
        });
        filled.map(|()| true).map_err(|error| error.about(to.handle))
    }

    /// The regions must be equally long and apart.
    pub(crate) fn copy_bytes(&self, from: Region<'_>, to: Region<'_>) -> Result<()> {
        let queue = self.enter(COPY)?;
        let (source, target) = (from.enter(&queue, COPY)?, to.enter(&queue, COPY)?);
        let Some((a, b)) = source.start().zip(target.start()) else { return Ok(()) };
        // SAFETY: both regions are in bounds for the shorter's length. Written bytes are
        // borrowed exclusively, and a caller that makes both of one borrow keeps them apart.
        let copied =
            queue.submit(COPY, &[source.usage(), target.usage()], |driver, queue| unsafe {
                driver.copy(queue, a, b, from.bytes.min(to.bytes))
            });
        copied.map_err(|error| error.about(to.handle))
    }

    /// Copies the host's bytes to a region that is written, or one that is read to them, and waits.
    ///
    /// # Safety
    ///
    /// `host` must be valid for that, and for the region's length.
    unsafe fn copy_host(&self, region: Region<'_>, host: *mut u8) -> Result<()> {
        let (action, direction) = match region.access {
            Access::Write => (WRITE, Direction::In),
            Access::Read => (READ, Direction::Out),
        };
        let queue = self.enter_uncaptured(action)?;
        let memory = region.enter(&queue, action)?;
        let Some(start) = memory.start() else { return Ok(()) };
        let host = Host { start: host, direction, kind: HostKind::Borrowed };
        // SAFETY: a region is in bounds, and the copy has ended before this returns.
        let copied = queue.run_copy(action, memory.usage(), |driver, queue| unsafe {
            driver.copy_host(queue, host, start, region.bytes)
        });
        copied.map_err(|error| error.about(region.handle))
    }
}

impl QueueNode {
    /// Copies from another context and waits for that, or returns `false` if the driver cannot.
    fn copy_from_peer(&self, source: &Operand<'_>, target: &Operand<'_>) -> Result<bool> {
        let theirs = &source.memory.shared;
        let (Some(peers), Some(their_side)) = (self.shared.driver.peers(), theirs.driver.peers())
        else {
            return Ok(false);
        };
        let Some((from, start)) = source.start().zip(target.start()) else { return Ok(true) };
        let peer = theirs.call(COPY, |_| their_side.offer(from.memory))?;
        let written = theirs.call(COPY, |_| source.usage().0.last_writes(&theirs.timelines))?;
        self.run_copy(COPY, target.usage(), |driver, queue| {
            for written in &written {
                driver.wait_on_device(queue, written.event())?;
            }
            // SAFETY: both regions are in bounds for this length. The source's pass is held until
            // the copy has ended, so its own context need not know of this use.
            unsafe { peers.copy_from(queue, peer, from, start, target.region.bytes) }?;
            Ok(Started::Running(None))
        })?;
        Ok(true)
    }
}

/// The shortest bytes that make up `value` when they are repeated, unless it has padding.
pub(crate) fn fill_pattern<T: Plain>(value: &T) -> Option<&[u8]> {
    match value.unpadded_bytes(Private(()))? {
        [first, rest @ ..] if rest.iter().all(|byte| byte == first) => {
            Some(std::slice::from_ref(first))
        }
        bytes => Some(bytes),
    }
}

/// The copies that spread the first `bytes` of a region over all of it.
pub(crate) fn doublings(
    all: Region<'_>,
    bytes: usize,
) -> impl Iterator<Item = (Region<'_>, Region<'_>)> {
    let starts = std::iter::successors(Some(bytes), |done| done.checked_mul(2));
    starts.take_while(move |&done| done < all.bytes).map(move |done| {
        let bytes = done.min(all.bytes - done);
        (Region { bytes, ..all }, Region { offset: all.offset + done, bytes, ..all })
    })
}

pub(crate) const READ: &str = "read a buffer";
pub(crate) const WRITE: &str = "write a buffer";
const COPY: &str = "copy a buffer";
const FILL: &str = "fill a buffer";

pub(crate) fn same_len(from: usize, to: usize, action: &'static str) -> Result<()> {
    if from == to {
        return Ok(());
    }
    Err(Error::invalid(action, format!("the source has {from} elements, and the destination {to}")))
}

impl<T: Plain> Slice<'_, T> {
    /// Fails unless a source of `len` elements is as long as this destination.
    pub(crate) fn expect_source(&self, len: usize, action: &'static str) -> Result<()> {
        same_len(len, self.len, action).map_err(|error| error.about(self.handle))
    }
}

/// A vector of `len` elements, which are known not to overflow.
///
/// # Safety
///
/// If `fill` succeeds, it must have written all their bytes.
pub(crate) unsafe fn filled_vec<T: Plain>(
    len: usize,
    fill: impl FnOnce(Host) -> Result<()>,
) -> Result<Vec<T>> {
    let mut data = Vec::<T>::new();
    data.try_reserve_exact(len).map_err(|_| Error::out_of_host_memory(len * size_of::<T>()))?;
    let start = data.as_mut_ptr().cast();
    fill(Host { start, direction: Direction::Out, kind: HostKind::Borrowed })?;
    // SAFETY: the caller vouches for the bytes, and `Plain` makes them values.
    unsafe { data.set_len(len) };
    Ok(data)
}
