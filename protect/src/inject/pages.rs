//! A list in memory that comes straight from the kernel, for code that may not call an allocator.

use std::ops::{Deref, DerefMut};
use std::{mem, ptr, slice};

/// Its values are never dropped.
pub(crate) struct Pages<T> {
    start: *mut T,
    length: usize,
    capacity: usize,
}

impl<T> Pages<T> {
    pub fn with_capacity(capacity: usize) -> Option<Self> {
        let capacity = capacity.max(1);
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the kernel chooses the place.
        let start =
            unsafe { libc::mmap(ptr::null_mut(), capacity * size_of::<T>(), access, flags, -1, 0) };
        (start != libc::MAP_FAILED).then(|| Self { start: start.cast(), length: 0, capacity })
    }

    /// Does nothing if the list is full.
    pub fn push(&mut self, value: T) {
        if self.length < self.capacity {
            // SAFETY: the place is mapped, and aligned since the first is a page's start.
            unsafe { self.start.add(self.length).write(value) };
            self.length += 1;
        }
    }

    pub fn leak(self) -> &'static [T] {
        let list = mem::ManuallyDrop::new(self);
        // SAFETY: so many values were written, and the memory is never unmapped.
        unsafe { slice::from_raw_parts(list.start, list.length) }
    }
}

impl<T> Deref for Pages<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: so many values were written.
        unsafe { slice::from_raw_parts(self.start, self.length) }
    }
}

impl<T> DerefMut for Pages<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and the list owns them.
        unsafe { slice::from_raw_parts_mut(self.start, self.length) }
    }
}

impl<T> Drop for Pages<T> {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `with_capacity` made.
        unsafe { libc::munmap(self.start.cast(), self.capacity * size_of::<T>()) };
    }
}
