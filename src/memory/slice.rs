//! Borrowed ranges of a buffer.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use lastcall_shutdown::Handle;

use crate::backend::At;
use crate::base::handle;
use crate::memory::node::MemoryNode;
use crate::memory::region::Region;
use crate::track::Access;
use crate::{Error, Plain, Result};

/// A range of a [`Buffer`](crate::Buffer) that is read. A `&Buffer` converts to one that covers it all.
#[derive(Clone, Copy)]
pub struct Slice<'a, T: Plain> {
    pub(crate) handle: &'a Handle<MemoryNode>,
    /// In bytes.
    pub(crate) offset: usize,
    pub(crate) len: usize,
    element: PhantomData<&'a T>,
}

/// A range of a [`Buffer`](crate::Buffer) that is written. A `&mut Buffer` converts to one that
/// covers it all. To keep one after a call, pass it as `&mut`, or as `&` where it is only read.
#[derive(Debug)]
pub struct SliceMut<'a, T: Plain>(pub(crate) Slice<'a, T>);

impl<'a, T: Plain> Slice<'a, T> {
    #[inline]
    pub(crate) fn new(handle: &'a Handle<MemoryNode>, offset: usize, len: usize) -> Self {
        Self { handle, offset, len, element: PhantomData }
    }

    /// The number of its elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no element.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How many bytes into its allocation it starts.
    pub fn byte_offset(&self) -> usize {
        self.offset
    }

    /// A range of its elements.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the range is out of bounds.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = within(range, self.len, "take a range of a buffer")
            .map_err(|error| error.about(self.handle))?;
        Ok(Self::new(self.handle, self.offset + range.start * size_of::<T>(), range.len()))
    }

    /// The same bytes as elements of another type.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if they make no whole number of those, or are not aligned for them.
    pub fn cast<U: Plain + Pod>(&self) -> Result<Slice<'a, U>>
    where
        T: Pod,
    {
        const ACTION: &str = "cast a buffer";
        let refuse = |reason| Err(Error::invalid(ACTION, reason).about(self.handle));
        let (bytes, size, name) = (self.len * size_of::<T>(), size_of::<U>(), type_name::<U>());
        if size == 0 || !bytes.is_multiple_of(size) {
            return refuse(format!(
                "{bytes} bytes are no whole number of `{name}`, of {size} each"
            ));
        }
        // Borrowed memory and a program's variables need be aligned only for their own type.
        let memory = handle::enter(self.handle, ACTION)?;
        let start = memory.block().raw.as_ref().map(|memory| At { memory, offset: self.offset });
        let place = start.and_then(|start| memory.shared.driver.address(start));
        let alignment = align_of::<U>();
        if !place.unwrap_or(self.offset).is_multiple_of(alignment) {
            let offset = self.offset;
            return refuse(format!(
                "byte {offset} is not aligned to {alignment}, as `{name}` needs"
            ));
        }
        Ok(Slice::new(self.handle, self.offset, bytes / size))
    }

    #[inline]
    pub(crate) fn region(&self, access: Access) -> Region<'a> {
        Region {
            handle: self.handle,
            offset: self.offset,
            bytes: self.len * size_of::<T>(),
            access,
        }
    }
}

impl<'a, T: Plain> SliceMut<'a, T> {
    /// The number of its elements.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether it has no element.
    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// How many bytes into its allocation it starts.
    pub fn byte_offset(&self) -> usize {
        self.0.offset
    }

    /// All of it, for a shorter time.
    pub fn reborrow(&mut self) -> SliceMut<'_, T> {
        SliceMut(self.0)
    }

    /// A range of its elements, to read, as [`Slice::slice`] gives it.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<'_, T>> {
        self.0.slice(range)
    }

    /// A range of its elements, to write.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<SliceMut<'_, T>> {
        self.0.slice(range).map(SliceMut)
    }

    /// Its elements before `at` and from there on.
    ///
    /// One launch may take both, and two threads may each write one. Work on one half can wait for
    /// work on the other, which the parts from [`split_off`](crate::Buffer::split_off) never do.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if `at` is out of bounds.
    pub fn split_at_mut(self, at: usize) -> Result<(Self, Self)> {
        let halves = (Self(self.0.slice(..at)?), Self(self.0.slice(at..)?));
        let memory = handle::enter(self.0.handle, "split a buffer")?;
        memory.is_divided.store(true, Relaxed);
        memory.block().usage.split();
        Ok(halves)
    }

    /// The same bytes as elements of another type, as [`Slice::cast`] gives them.
    pub fn cast<U: Plain + Pod>(self) -> Result<SliceMut<'a, U>>
    where
        T: Pod,
    {
        self.0.cast().map(SliceMut)
    }

    #[inline]
    pub(crate) fn region(&self) -> Region<'a> {
        self.0.region(Access::Write)
    }
}

impl<'a, T: Plain> From<&'a SliceMut<'_, T>> for Slice<'a, T> {
    fn from(slice: &'a SliceMut<'_, T>) -> Self {
        slice.0
    }
}

impl<'a, T: Plain> From<&'a mut SliceMut<'_, T>> for SliceMut<'a, T> {
    fn from(slice: &'a mut SliceMut<'_, T>) -> Self {
        slice.reborrow()
    }
}

impl<T: Plain> fmt::Debug for Slice<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = self.offset.checked_div(size_of::<T>()).unwrap_or(0);
        write!(f, "Buffer(#{})[{start}..{}]", self.handle.id().number(), start + self.len)
    }
}

/// Checks that a range lies within `len` elements.
pub(crate) fn within(
    range: impl RangeBounds<usize>,
    len: usize,
    action: &'static str,
) -> Result<Range<usize>> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start as u128,
        Bound::Excluded(&start) => start as u128 + 1,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end as u128 + 1,
        Bound::Excluded(&end) => end as u128,
        Bound::Unbounded => len as u128,
    };
    if start > end || end > len as u128 {
        let reason = format!("the range {start}..{end} is out of bounds for {len} elements");
        return Err(Error::invalid(action, reason));
    }
    Ok(start as usize..end as usize)
}
