//! Tells `lastcall memory` when a block goes into a cache and when it is reused. The driver sees
//! neither, so the memory would otherwise count for the line that first allocated it.

use std::sync::OnceLock;

use crate::backend::RawMemory;

/// Is given a driver's handle or address, and whether its memory is idle from now on.
type Observer = extern "C" fn(usize, bool);

#[inline]
pub(super) fn tell(memory: Option<&RawMemory>, is_idle: bool) {
    static OBSERVER: OnceLock<Option<Observer>> = OnceLock::new();
    if let Some((observer, raw)) = OBSERVER.get_or_init(find).zip(memory) {
        observer(raw.value(), is_idle);
    }
}

#[cfg(all(target_os = "linux", not(miri)))]
fn find() -> Option<Observer> {
    // A lookup waits for the dynamic linker's lock, which no other program should have to do here.
    std::env::var_os("LASTCALL_PROBE")
        .filter(|mode| mode.as_encoded_bytes().starts_with(b"memory:"))?;
    // SAFETY: the name is a C string. The command exports it with this type, and is never unloaded.
    unsafe {
        std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"lastcall_note_cached".as_ptr()))
    }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
fn find() -> Option<Observer> {
    None
}
