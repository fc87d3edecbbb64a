//! Copies of rectangles and boxes.

use crate::backend::{At, Pitched};
use crate::base::dims::Extents;
use crate::memory::copy::staged::bytes_of;
use crate::memory::copy::{filled_vec, same_len};
use crate::memory::region::Operand;
use crate::track::{Access, Turns};
use crate::{Dims, Error, Plain, Queue, Result, Slice, SliceMut};

const ACTION: &str = "copy a rectangle";

/// A rectangle or a box of elements. The first axis is the one along which they lie side by side.
///
/// ```
/// use lastcall::Rect;
///
/// let queue = lastcall::Runtime::new().default_device()?.open()?.new_queue()?;
/// let matrix = queue.upload(&[1u32, 2, 3, 4, 5, 6])?;
/// let last_columns = Rect::new((1, 0), (2, 2)).within((3, 2));
/// assert_eq!(queue.download_rect(&matrix, last_columns)?, [2, 3, 5, 6]);
/// # Ok::<(), lastcall::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rect {
    origin: Extents,
    size: Extents,
    array: Option<Extents>,
}

/// A [`Rect`] that lies within its array.
#[derive(Clone, Copy)]
pub(crate) struct Fitted {
    pub(crate) origin: [usize; 3],
    pub(crate) size: [usize; 3],
    array: [usize; 3],
}

impl Rect {
    /// The one that starts at `origin` and has this `size`.
    pub fn new(origin: impl Dims, size: impl Dims) -> Self {
        Self { origin: Extents::of(origin), size: Extents::of(size), array: None }
    }

    /// The one that starts at the first element.
    pub fn sized(size: impl Dims) -> Self {
        Self::new(0, size)
    }

    /// Gives the size of the array that a buffer holds. By default the array ends where the
    /// rectangle does. An image has its own size, and ignores this.
    #[must_use]
    pub fn within(self, array: impl Dims) -> Self {
        Self { array: Some(Extents::of(array)), ..self }
    }

    /// Checks it against an `image`'s size, or else its own array's.
    pub(crate) fn fit(&self, image: Option<[usize; 3]>) -> Result<Fitted, String> {
        let (origin, size) = (self.origin.place()?, self.size.sizes()?);
        let end: [usize; 3] = std::array::from_fn(|axis| origin[axis].saturating_add(size[axis]));
        let array = image.or(self.array.map(Extents::sizes).transpose()?).unwrap_or(end);
        if (0..3).any(|axis| origin[axis] > array[axis] || size[axis] > array[axis] - origin[axis])
        {
            return Err(format!("{size:?} elements at {origin:?} are out of bounds for {array:?}"));
        }
        Ok(Fitted { origin, size, array })
    }

    fn fit_in<T: Plain>(&self, slice: Slice<'_, T>) -> Result<Fitted> {
        let refuse = |reason| Error::invalid(ACTION, reason).about(slice.handle);
        let fitted = self.fit(None).map_err(refuse)?;
        if fitted
            .array
            .into_iter()
            .try_fold(1, usize::checked_mul)
            .is_none_or(|len| len > slice.len)
        {
            let (array, len) = (fitted.array, slice.len);
            return Err(refuse(format!("an array of {array:?} does not fit in {len} elements")));
        }
        Ok(fitted)
    }
}

impl Fitted {
    /// It cannot overflow, since the array's length does not.
    pub(crate) fn len(&self) -> usize {
        if self.size.contains(&0) { 0 } else { self.size.iter().product() }
    }

    /// Its size, with the first axis in bytes.
    pub(crate) fn bytes<T>(&self) -> [usize; 3] {
        let [width, height, depth] = self.size;
        [width.saturating_mul(size_of::<T>()), height, depth]
    }

    fn pitched<'a, T>(&self, operand: &'a Operand<'_>) -> Option<Pitched<'a>> {
        let ([x, y, z], [width, height, _]) = (self.origin, self.array);
        let start = operand.start().filter(|_| self.len() > 0)?;
        let offset = start.offset + ((z * height + y) * width + x) * size_of::<T>();
        let row_bytes = width * size_of::<T>();
        Some(Pitched { at: At { offset, ..start }, row_bytes, rows_in_slice: height })
    }
}

impl Queue {
    /// Copies a rectangle between two buffers or ranges of this queue's context. It does not block.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the sizes differ, or a rectangle is out of bounds.
    #[track_caller]
    pub fn copy_rect<'a, T: Plain>(
        &self,
        from: impl Into<Slice<'a, T>>,
        from_rect: Rect,
        to: impl Into<SliceMut<'a, T>>,
        to_rect: Rect,
    ) -> Result<()> {
        let (from, to) = (from.into(), to.into());
        let (source_rect, target_rect) = (from_rect.fit_in(from)?, to_rect.fit_in(to.0)?);
        let (size, other) = (source_rect.size, target_rect.size);
        if size != other {
            let reason = format!("the source has the size {size:?}, and the destination {other:?}");
            return Err(Error::invalid(ACTION, reason).about(to.0.handle));
        }
        let queue = self.enter(ACTION)?;
        let source = from.region(Access::Read).enter(&queue, ACTION)?;
        let target = to.region().enter(&queue, ACTION)?;
        let sides = source_rect.pitched::<T>(&source).zip(target_rect.pitched::<T>(&target));
        let Some((a, b)) = sides else { return Ok(()) };
        let uses = [source.usage(), target.usage()];
        // OpenCL refuses two pitches in one allocation.
        if a.at.memory.value() == b.at.memory.value() {
            let _turns = Turns::take(&uses);
            let mut packed = self.alloc_uninit(source_rect.len())?;
            self.copy_rect(from, from_rect, &mut packed, Rect::sized(size))?;
            return self.copy_rect(&packed, Rect::sized(size), to, to_rect);
        }
        // SAFETY: each box is within its array, and that within its region. They are not empty.
        queue.submit(ACTION, &uses, |driver, queue| unsafe {
            driver.copy_rect(queue, a, b, source_rect.bytes::<T>())
        })
    }

    /// Copies `data`, which has no gaps, to a rectangle. It waits no more than
    /// [`write_nowait`](Self::write_nowait).
    #[track_caller]
    pub fn write_rect<'a, T: Plain>(
        &self,
        to: impl Into<SliceMut<'a, T>>,
        rect: Rect,
        data: &[T],
    ) -> Result<()> {
        let to = to.into();
        let fitted = rect.fit_in(to.0)?;
        same_len(data.len(), fitted.len(), ACTION).map_err(|error| error.about(to.0.handle))?;
        let queue = self.enter_uncaptured(ACTION)?;
        let target = to.region().enter(&queue, ACTION)?;
        let Some(whole) = fitted.pitched::<T>(&target) else { return Ok(()) };
        queue.write_box(&target, fitted.bytes::<T>(), ACTION, bytes_of(data), |host, piece| {
            let [x, y, z] = piece.origin;
            let offset = whole.at.offset + (z * whole.rows_in_slice + y) * whole.row_bytes + x;
            let to = Pitched { at: At { offset, ..whole.at }, ..whole };
            // SAFETY: the piece is within the box, and that within its region.
            unsafe { queue.shared.driver.copy_host_rect(&queue.raw, host, to, piece.size) }
        })
    }

    /// Returns the elements of a rectangle, without gaps. It blocks as [`read`](Self::read) does.
    #[track_caller]
    pub fn download_rect<'a, T: Plain>(
        &self,
        from: impl Into<Slice<'a, T>>,
        rect: Rect,
    ) -> Result<Vec<T>> {
        let from = from.into();
        let fitted = rect.fit_in(from)?;
        let queue = self.enter_uncaptured(ACTION)?;
        let source = from.region(Access::Read).enter(&queue, ACTION)?;
        let Some(pitched) = fitted.pitched::<T>(&source) else {
            return self.download(from.slice(..fitted.len())?);
        };
        // SAFETY: the box is within its region, and the copy fills the vector before this returns.
        unsafe {
            filled_vec(fitted.len(), |host| {
                queue.run_copy(ACTION, source.usage(), |driver, queue| {
                    driver.copy_host_rect(queue, host, pitched, fitted.bytes::<T>())
                })
            })
        }
    }
}
