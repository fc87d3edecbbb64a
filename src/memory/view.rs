//! Ranges of a buffer that borrow nothing.

use std::marker::PhantomData;
use std::ops::RangeBounds;

use bytemuck::Pod;
use lastcall_shutdown::Handle;

use crate::base::handle::common_methods;
use crate::memory::node::MemoryNode;
use crate::{Buffer, Plain, Result, Slice};

/// A range of a buffer that nobody writes any more, such as one layer's weights in an arena.
///
/// Unlike a [`Slice`] it can be stored anywhere. Clones and ranges of it share the memory, and the
/// label. Pass it as `&view` wherever a buffer is read.
///
/// ```
/// let queue = lastcall::Runtime::new().default_device()?.open()?.new_queue()?;
/// let arena = queue.upload(&[0u8, 0, 0, 0, 7, 7, 7, 7])?.into_view();
/// let bias = arena.view(4..)?.cast::<u32>()?;
/// drop(arena);
/// assert_eq!(queue.download(&bias)?, [0x0707_0707]);
/// # Ok::<(), lastcall::Error>(())
/// ```
#[derive(Clone)]
pub struct View<T: Plain> {
    pub(crate) handle: Handle<MemoryNode>,
    offset: usize,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Plain> Buffer<T> {
    /// Gives up writing to it, for views that any number of owners can share.
    pub fn into_view(self) -> View<T> {
        View::of(Slice::from(&self))
    }
}

impl<T: Plain> View<T> {
    fn of(slice: Slice<'_, T>) -> Self {
        let Slice { handle, offset, len, .. } = slice;
        Self { handle: handle.clone(), offset, len, element: PhantomData }
    }

    /// The number of its elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no element.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Borrows a range of its elements, as [`Slice::slice`] does.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<'_, T>> {
        Slice::from(self).slice(range)
    }

    /// A view of a range of its elements.
    pub fn view(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.slice(range).map(Self::of)
    }

    /// A view of the same bytes as elements of another type, as [`Slice::cast`] gives them.
    pub fn cast<U: Plain + Pod>(&self) -> Result<View<U>>
    where
        T: Pod,
    {
        Slice::from(self).cast().map(View::of)
    }
}

common_methods!(View<T: Plain>);

impl<'a, T: Plain> From<&'a View<T>> for Slice<'a, T> {
    #[inline]
    fn from(view: &'a View<T>) -> Self {
        Self::new(&view.handle, view.offset, view.len)
    }
}
