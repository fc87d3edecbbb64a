//! Notices a child that was forked while another thread was looking at the images.
//!
//! `fork` resets the dynamic linker's locks, but for the one that `dl_iterate_phdr` takes. In such a
//! child that stays locked for good. A plain `exit` never needs it, so a protected one must not either.

use std::ops::Range;
use std::slice;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use super::image::{IS_LOCKED_FOR_GOOD, Image};

/// The dynamic linker's `_rtld_global`, which holds its locks.
static LINKER_STATE: OnceLock<Range<usize>> = OnceLock::new();

pub(crate) fn watch_forks() {
    if let Some(state) = Image::find(|image| image.extent_of("_rtld_global")) {
        LINKER_STATE.get_or_init(|| state);
        // SAFETY: the handler only reads memory, and is in a pinned image.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

extern "C" fn in_child() {
    let Some(state) = LINKER_STATE.get() else { return };
    // SAFETY: the variable is aligned, and the child has no other thread.
    let words = unsafe { slice::from_raw_parts(state.start as *const u32, state.len() / 4) };
    // These are the fields of a recursive `pthread_mutex_t` that is taken.
    let is_taken = |mutex: &[u32]| matches!(mutex, [1 | 2, 0..=9, _owner, 0 | 1, 1, 0, 0, 0, 0, 0]);
    IS_LOCKED_FOR_GOOD.fetch_or(words.windows(10).step_by(2).any(is_taken), Relaxed);
}
