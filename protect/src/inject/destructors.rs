//! Steps in ahead of an image's ELF destructors, and can keep them from running.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, slice};

use super::image::{Image, Patch};

const DT_FINI: usize = 13;
const DT_FINI_ARRAY: usize = 26;
const DT_FINI_ARRAYSZ: usize = 28;

/// The list that the dynamic linker runs, last entry first, in place of an image's own. It must be
/// kept for good.
pub struct Destructors {
    list: Box<[AtomicUsize]>,
    bias: usize,
}

extern "C" fn do_nothing() {}

impl Destructors {
    /// Has `first` run before the destructors of `image`, if it has a list of them.
    ///
    /// # Safety
    ///
    /// The image must have been relocated, and the result must never be dropped.
    pub unsafe fn precede(
        image: &Image<'_>,
        first: extern "C-unwind" fn(),
    ) -> io::Result<Option<Self>> {
        let (Some(start_place), Some(size_place)) =
            (image.tag_place(DT_FINI_ARRAY), image.tag_place(DT_FINI_ARRAYSZ))
        else {
            return Ok(None);
        };
        // SAFETY: the tags give the list's offset, to which glibc never adds the bias, and its size.
        let own = unsafe {
            let start = image.bias.wrapping_add(*(start_place as *const usize));
            let count = *(size_place as *const usize) / size_of::<usize>();
            slice::from_raw_parts(start as *const usize, count)
        };
        let entries = own.iter().copied().chain([first as usize]);
        let list: Box<[_]> = entries.map(AtomicUsize::new).collect();
        let patches = [
            Patch { address: start_place, value: list.as_ptr().addr().wrapping_sub(image.bias) },
            Patch { address: size_place, value: size_of_val(&*list) },
        ];
        // SAFETY: the new list begins with the old, so the old size suits it too.
        if let Err(error) = unsafe { image.write(&patches) } {
            // The first patch may have been written.
            Box::leak(list);
            return Err(error);
        }
        Ok(Some(Self { list, bias: image.bias }))
    }

    /// Replaces the destructors that have yet to run by functions that do nothing.
    pub fn cancel(&self) {
        let nothing = do_nothing as *const () as usize;
        for entry in &self.list {
            entry.store(nothing, Relaxed);
        }
        Image::each(|image| {
            if image.bias == self.bias
                && let Some(address) = image.tag_place(DT_FINI)
            {
                let patch = Patch { address, value: nothing.wrapping_sub(self.bias) };
                // SAFETY: the image was relocated, and the tag's value is a function's offset.
                let _ = unsafe { image.write(&[patch]) };
            }
        });
    }
}
