//! Reaches the handlers that were registered before protection, in glibc's private list.
//!
//! The layout below is that of `stdlib/exit.h`. It is checked against two handlers of our own before
//! anything is written.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::{iter, mem};

use super::handler::{Function, Handler};
use super::hooks::{self, Register};
use super::record::Record;
use super::state;
use crate::inject::{Image, loader};
use crate::request::is_protecting;
use crate::settings::SETTINGS;

/// The kind of entry that `__cxa_atexit` makes.
const FLAVOR_CXA: usize = 4;

/// Its address is the argument and the image of our own two handlers.
static MARKER: u8 = 0;

#[repr(C)]
struct Block {
    next: AtomicPtr<Block>,
    used: AtomicUsize,
    entries: [Entry; 32],
}

#[repr(C)]
struct Entry {
    flavor: AtomicUsize,
    /// Masked with a secret of the process, and rotated.
    function: AtomicUsize,
    argument: AtomicUsize,
    image: AtomicUsize,
}

pub(crate) struct List {
    head: &'static AtomicPtr<Block>,
    mask: usize,
    rotation: u32,
}

impl List {
    /// Returns `None` if the list is not as expected.
    ///
    /// # Safety
    ///
    /// The dynamic linker's lock must be held until the list is dropped, and `exit` not be hooked.
    pub unsafe fn find() -> Option<Self> {
        let (head, register) = Image::find(|image| {
            let symbols = image.symbols().filter(|_| image.has_soname("libc.so"))?;
            // All that `exit` does is to pass the address of the list's head to another function.
            let exit = symbols.find("exit")?;
            let mut variables = image.variables_used(exit.address, exit.size);
            let (_, head) = variables.next().filter(|_| variables.next().is_none())?;
            Some((head, image.function("__cxa_atexit")?))
        })?;
        let markers: [Function; 2] = [do_nothing, wait_for_changes];
        let tag = (&raw const MARKER).addr();
        // SAFETY: the word is a variable of libc's. The function is libc's own, which a sanitizer's
        // wrapper is not, and the markers are in a pinned image.
        let list = unsafe {
            let register = mem::transmute::<usize, Register>(register);
            for marker in markers {
                register(marker, tag, tag);
            }
            Self { head: &*(head as *const AtomicPtr<Block>), mask: 0, rotation: 0 }
        };

        let is_marker =
            |entry: &&Entry| [&entry.argument, &entry.image].map(|it| it.load(Relaxed)) == [tag; 2];
        let mut found = list.entries().filter(is_marker).map(|entry| entry.function.load(Relaxed));
        let (newer, older) = (found.next()?, found.next()?);
        let mask = |stored: usize, marker: Function, rotation| {
            stored.rotate_right(rotation) ^ marker as usize
        };
        let agree = |&rotation: &u32| {
            mask(older, markers[0], rotation) == mask(newer, markers[1], rotation)
        };
        let rotation = (0..usize::BITS).find(agree).filter(|_| SETTINGS.uses("list"))?;
        Some(Self { mask: mask(older, markers[0], rotation), rotation, ..list })
    }

    /// The entries of `__cxa_atexit`, the newest first.
    fn entries(&self) -> impl Iterator<Item = &'static Entry> {
        // SAFETY: only `exit` frees a block, once it has run all that is in it, and so a marker.
        let block = |pointer: &AtomicPtr<Block>| unsafe { pointer.load(Acquire).as_ref() };
        let blocks = iter::successors(block(self.head), move |newer| block(&newer.next));
        let used = blocks.map_while(|block| block.entries.get(..block.used.load(Acquire)));
        used.flat_map(|entries| entries.iter().rev())
            .filter(|entry| entry.flavor.load(Acquire) == FLAVOR_CXA)
    }

    /// Wraps the vendors' handlers as if they had been registered just now.
    ///
    /// A library that is the program's now stays so, and only `dlclose` takes a vendor's handler out
    /// of the list. So no other thread is using the entries that change.
    pub fn wrap_vendors_handlers(self) {
        let stand_in = hooks::on_due as Function as usize;
        for entry in self.entries() {
            let function = entry.function.load(Relaxed).rotate_right(self.rotation) ^ self.mask;
            // SAFETY: libc was given this function, which is not null.
            let function = unsafe { mem::transmute::<usize, Function>(function) };
            let argument = entry.argument.load(Relaxed);
            let image = entry.image.load(Relaxed);
            let handler = Handler { function, argument, image, caller: 0, is_thread_local: false };
            if function as usize != stand_in
                && hooks::owner(&handler).is_some()
                && let Some(word) = Record::create(handler)
            {
                entry.argument.store(word, Release);
                entry.function.store((stand_in ^ self.mask).rotate_left(self.rotation), Release);
            }
        }
    }
}

unsafe extern "C-unwind" fn do_nothing(_: usize, _: c_int) {}

/// Keeps a thread that calls `exit` meanwhile away from the older entries.
unsafe extern "C-unwind" fn wait_for_changes(_: usize, _: c_int) {
    if !is_protecting() {
        let _ = loader::with_lock(|| ());
    }
    state::begin();
}
