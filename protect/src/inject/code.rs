//! Finds the variables that have no symbol, by reading the machine code that uses them.

use std::ops::Range;
use std::slice;

use super::arch;
use super::image::{Image, Patch, page_of};
use super::symbols::Symbol;

/// The start of the function that holds `address`, by the unwinder's tables, or zero.
pub(crate) fn function_around(address: usize) -> usize {
    unsafe extern "C" {
        fn _Unwind_FindEnclosingFunction(return_address: usize) -> usize;
    }
    // SAFETY: the unwinder only looks up the byte before this one.
    unsafe { _Unwind_FindEnclosingFunction(address.wrapping_add(1)) }
}

impl Image<'_> {
    /// The segment that holds `address`, if it has all of these flags.
    fn segment_of(&self, address: usize, flags: u32) -> Option<Range<usize>> {
        let mut segments = self.segments(libc::PT_LOAD);
        let found = segments.find(|(range, own)| range.contains(&address) && own & flags == flags);
        found.map(|(range, _)| range)
    }

    /// The machine code from `start` on, `length` bytes at most.
    pub(crate) fn code(&self, start: usize, length: usize) -> &[u8] {
        let Some(segment) = self.segment_of(start, libc::PF_R | libc::PF_X) else { return &[] };
        // SAFETY: the bytes lie in a readable segment of the image.
        unsafe { slice::from_raw_parts(start as *const u8, length.min(segment.end - start)) }
    }

    /// The aligned words of the image's variables that this piece of its code refers to, each after
    /// the address of the instruction that does. A few may be false.
    pub(crate) fn variables_used(
        &self,
        start: usize,
        length: usize,
    ) -> impl Iterator<Item = (usize, usize)> {
        arch::references(self.code(start, length), start).filter(|&(_, word)| {
            let segment = self.segment_of(word, libc::PF_R | libc::PF_W);
            word.is_multiple_of(8) && segment.is_some_and(|segment| word + 8 <= segment.end)
        })
    }

    /// Redirects a function that calls the rest of itself through a variable. Returns `None`, and
    /// changes nothing, if it has not exactly one such variable.
    ///
    /// # Safety
    ///
    /// The image must have been relocated, and `target` be able to stand in for the function.
    pub(crate) unsafe fn redirect_inner_call(
        &self,
        function: &Symbol<'_>,
        target: usize,
    ) -> Option<()> {
        let mut variables =
            self.variables_used(function.address, function.size).filter(|&(_, variable)| {
                // SAFETY: it is an aligned word of the image.
                let value = unsafe { (variable as *const usize).read_volatile() };
                // The slots through which it calls other functions are read-only by now.
                let is_writable =
                    self.protection(page_of(variable)).is_some_and(|it| it & libc::PROT_WRITE != 0);
                is_writable && self.extent().contains(&value) && function_around(value) == value
            });
        let (_, address) = variables.next().filter(|_| variables.next().is_none())?;
        // SAFETY: the caller vouches for the image and the target.
        unsafe { self.write(&[Patch { address, value: target }]) }.ok()
    }
}
