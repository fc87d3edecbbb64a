//! Redirects a function that a Windows module imports. One pointer changes, and no code.

use std::ffi::{CStr, c_void};
use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering};

use windows_sys::Win32::Foundation::HMODULE;
use windows_sys::Win32::System::Diagnostics::Debug::IMAGE_DIRECTORY_ENTRY_IMPORT;
#[cfg(target_pointer_width = "32")]
use windows_sys::Win32::System::Diagnostics::Debug::IMAGE_NT_HEADERS32 as Headers;
#[cfg(target_pointer_width = "64")]
use windows_sys::Win32::System::Diagnostics::Debug::IMAGE_NT_HEADERS64 as Headers;
use windows_sys::Win32::System::Memory::{
    MEMORY_BASIC_INFORMATION, PAGE_EXECUTE_READ, PAGE_EXECUTE_READWRITE, PAGE_READONLY,
    PAGE_READWRITE, PAGE_WRITECOPY, VirtualProtect, VirtualQuery,
};
use windows_sys::Win32::System::SystemServices::{IMAGE_DOS_HEADER, IMAGE_IMPORT_DESCRIPTOR};

use super::windows::with_loader_lock;

/// Has `module`'s calls of the function `name` go to `stand_in`, after saving their target in
/// `original`. It does nothing if the module has no such import, or its table cannot be written.
///
/// # Safety
///
/// The module must stay loaded, and `stand_in` do the function's job for as long.
pub(super) unsafe fn redirect(
    module: HMODULE,
    name: &CStr,
    stand_in: usize,
    original: &AtomicUsize,
) {
    // SAFETY: the module is loaded.
    let Some(slot) = (unsafe { find_import(module.cast(), name) }) else { return };
    // The lock keeps another copy of this library from protecting the page again in between.
    with_loader_lock(|| {
        with_writable(slot.as_ptr().cast(), || {
            original.store(slot.load(Ordering::Relaxed), Ordering::Release);
            slot.store(stand_in, Ordering::Release);
        });
    });
}

/// # Safety
///
/// `base` must be the address of a module that stays loaded.
unsafe fn find_import(base: *mut u8, name: &CStr) -> Option<&'static AtomicUsize> {
    // SAFETY: the loader has followed these same offsets. Each list ends with an entry of zeroes,
    // and a name comes after a hint of two bytes.
    unsafe {
        let at = |offset: u32| base.add(offset as usize);
        let headers = at(base.cast::<IMAGE_DOS_HEADER>().read_unaligned().e_lfanew as u32);
        let directories = headers.cast::<Headers>().read_unaligned().OptionalHeader.DataDirectory;
        let table = directories[usize::from(IMAGE_DIRECTORY_ENTRY_IMPORT)].VirtualAddress;
        let table = (table != 0).then(|| at(table).cast::<IMAGE_IMPORT_DESCRIPTOR>())?;
        let libraries = (0..).map(|index| table.add(index).read_unaligned());
        for library in libraries.take_while(|library| library.Name != 0) {
            // Some packers leave the names out.
            let names @ 1.. = library.Anonymous.OriginalFirstThunk else { continue };
            let entries = (0..).map(|index| at(names).cast::<isize>().add(index).read_unaligned());
            // A negative entry imports by number.
            let is_wanted =
                |entry| entry > 0 && CStr::from_ptr(base.offset(entry + 2).cast()) == name;
            if let Some(index) = entries.take_while(|&entry| entry != 0).position(is_wanted) {
                let slot = at(library.FirstThunk).cast::<usize>().add(index);
                return slot.is_aligned().then(|| AtomicUsize::from_ptr(slot));
            }
        }
        None
    }
}

fn with_writable(address: *const c_void, write: impl FnOnce()) {
    // SAFETY: the structure is plain data, and the call writes no more than its size.
    let mut protection = unsafe {
        let mut page: MEMORY_BASIC_INFORMATION = mem::zeroed();
        VirtualQuery(address, &mut page, size_of_val(&page));
        page.Protect
    };
    let writable = match protection {
        PAGE_READWRITE | PAGE_WRITECOPY => return write(),
        PAGE_READONLY => PAGE_READWRITE,
        PAGE_EXECUTE_READ => PAGE_EXECUTE_READWRITE,
        _ => return,
    };
    // SAFETY: the page loses no permission that it had, and gets its own back.
    unsafe {
        if VirtualProtect(address, size_of::<usize>(), writable, &mut protection) != 0 {
            write();
            VirtualProtect(address, size_of::<usize>(), protection, &mut 0);
        }
    }
}
