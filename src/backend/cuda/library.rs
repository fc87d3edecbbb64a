//! Loading NVIDIA's libraries. None is ever unloaded, since that crashes some.

use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};

use libloading::Library;

/// Opens the first of `names` that loads, or says why each does not.
pub(super) fn open(names: &[impl AsRef<Path>]) -> Result<&'static Library, String> {
    let mut errors = Vec::new();
    for name in names {
        let name = name.as_ref();
        // SAFETY: these are NVIDIA's libraries, whose initializers have no precondition.
        match unsafe { Library::new(name) } {
            Ok(library) => return Ok(Box::leak(Box::new(library))),
            Err(error) => errors.push(match std::error::Error::source(&error) {
                Some(cause) => cause.to_string(),
                None => format!("{}: {error}", name.display()),
            }),
        }
    }
    Err(errors.join("; "))
}

/// Fails with the name if the library lacks the function.
///
/// # Safety
///
/// `F` must be the type of the function.
pub(super) unsafe fn symbol<F: Copy>(library: &'static Library, name: &str) -> Result<F, String> {
    // SAFETY: the caller vouches for the type, and the library is never unloaded.
    unsafe { library.get::<F>(name) }.map(|symbol| *symbol).map_err(|_| name.to_owned())
}

/// The file that the dynamic loader took a function from.
#[cfg(unix)]
pub(super) fn file_of(function: *const c_void) -> Option<PathBuf> {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    // SAFETY: zeroes are a valid `Dl_info`, and its name lasts as long as the library.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(function, &mut info) == 0 || info.dli_fname.is_null() {
            return None;
        }
        std::path::absolute(OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes())).ok()
    }
}

#[cfg(not(unix))]
pub(super) fn file_of(_: *const c_void) -> Option<PathBuf> {
    None
}

/// The text before the first NUL.
pub(super) fn text(bytes: &[u8]) -> String {
    let text = CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes);
    String::from_utf8_lossy(text).trim().to_owned()
}
