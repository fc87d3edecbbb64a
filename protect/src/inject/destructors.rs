//! Steps in ahead of an image's ELF destructors, or keeps them from running.
//!
//! The dynamic linker reads the three tags only when the image's turn has come.

use std::sync::Mutex;
use std::{io, slice};

use super::image::{Image, Patch};
use super::system::lock;

const DT_FINI: usize = 13;
const DT_FINI_ARRAY: usize = 26;
const DT_FINI_ARRAYSZ: usize = 28;

/// The lists that stand in for the images' own. A leak checker would not find them through a tag.
static LISTS: Mutex<Vec<Box<[usize]>>> = Mutex::new(Vec::new());

impl Image<'_> {
    /// Has `first` run before the image's destructors, if it has a list of them.
    ///
    /// # Safety
    ///
    /// The image must have been relocated, and `first` stay loaded.
    pub(crate) unsafe fn precede_destructors(
        &self,
        first: extern "C-unwind" fn(),
    ) -> io::Result<()> {
        let (Some(start_place), Some(size_place)) =
            (self.tag_place(DT_FINI_ARRAY), self.tag_place(DT_FINI_ARRAYSZ))
        else {
            return Ok(());
        };
        // SAFETY: the tags give the list's offset, to which glibc never adds the bias, and its size.
        let own = unsafe {
            let start = self.bias.wrapping_add(*(start_place as *const usize));
            let count = *(size_place as *const usize) / size_of::<usize>();
            slice::from_raw_parts(start as *const usize, count)
        };
        // The last entry runs first.
        let list: Box<[_]> = own.iter().copied().chain([first as usize]).collect();
        let patches = [
            Patch { address: start_place, value: (list.as_ptr() as usize).wrapping_sub(self.bias) },
            Patch { address: size_place, value: size_of_val(&*list) },
        ];
        lock(&LISTS).push(list);
        // SAFETY: the new list is kept for good. It begins with the old, so the old size suits it too.
        unsafe { self.write(&patches) }
    }

    /// Leaves the image with no destructors.
    ///
    /// # Safety
    ///
    /// The image must have been relocated.
    pub(crate) unsafe fn cancel_destructors(&self) -> io::Result<()> {
        extern "C" fn do_nothing() {}
        let nothing = (do_nothing as *const () as usize).wrapping_sub(self.bias);
        let patch = |(tag, value)| Some(Patch { address: self.tag_place(tag)?, value });
        let mut patches = [(DT_FINI_ARRAYSZ, 0), (DT_FINI, nothing)].into_iter().filter_map(patch);
        // SAFETY: one tag is a size, and the other the offset of a function.
        patches.try_for_each(|patch| unsafe { self.write(&[patch]) })
    }
}
