//! The lock on the probe's own data.
//!
//! ThreadSanitizer cannot see Rust's mutexes, but it sees the `memcpy` and `malloc` under them, and
//! would report races. To tell it of the lock would order the program's threads too, and so hide real
//! ones. So it is told to look away while the lock is held.

use std::ffi::{c_char, c_int};
use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, OnceLock};

use lastcall_protect::inject::{self, Image};

/// It takes a file and a line.
type Annotate = extern "C" fn(*const c_char, c_int);

/// The sanitizer's functions that begin and end such a stretch.
static IGNORE: OnceLock<[Annotate; 2]> = OnceLock::new();

/// Call it before `main`.
pub fn look_for_sanitizer() {
    let find = |image: &Image<'_>| {
        image.function("__tsan_init")?;
        Some([
            image.function("AnnotateIgnoreWritesBegin")?,
            image.function("AnnotateIgnoreWritesEnd")?,
        ])
    };
    if let Some(functions) = Image::find(find) {
        // SAFETY: this is the type that the sanitizer gives both.
        IGNORE.get_or_init(|| unsafe { mem::transmute::<[usize; 2], [Annotate; 2]>(functions) });
    }
}

pub struct Guard<'a, T>(MutexGuard<'a, T>);

#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> Guard<'_, T> {
    if let Some([begin, _]) = IGNORE.get() {
        begin(c"".as_ptr(), 0);
    }
    Guard(inject::lock(mutex))
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if let Some([_, end]) = IGNORE.get() {
            end(c"".as_ptr(), 0);
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
