//! The counterparts of `unix`'s items, and the two states of a Windows process in which no thread
//! may wait for another.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::windows::io::AsHandle;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;
use std::{ptr, thread};

use windows_sys::Win32::Foundation::HMODULE;
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
};
use windows_sys::Win32::System::Threading::CRITICAL_SECTION;

/// Where the process environment block points to the loader lock, as it has since Windows NT 3.51.
const LOADER_LOCK_OFFSET: usize = if cfg!(target_pointer_width = "64") { 0x110 } else { 0xa0 };

#[link(name = "ntdll")]
unsafe extern "system" {
    safe fn RtlDllShutdownInProgress() -> u8;
    safe fn RtlGetCurrentPeb() -> *const u8;
    fn RtlIsCriticalSectionLockedByThread(section: *const CRITICAL_SECTION) -> u32;
    fn LdrLockLoaderLock(flags: u32, outcome: *mut u32, cookie: *mut usize) -> i32;
    fn LdrUnlockLoaderLock(flags: u32, cookie: usize) -> i32;
}

/// Whether `ExitProcess` has killed the other threads, wherever they were and whatever they held.
#[inline]
pub(crate) fn are_other_threads_dead() -> bool {
    RtlDllShutdownInProgress() != 0
}

/// Whether this thread may wait for another. It may not under the loader lock, as in `DllMain`, a
/// DLL's static constructors or a thread-local destructor: no thread can start or end meanwhile.
pub(crate) fn may_wait() -> bool {
    // SAFETY: the block and the lock last as long as the process, and the call only reads the lock.
    let holds_loader_lock = unsafe {
        let lock = RtlGetCurrentPeb().add(LOADER_LOCK_OFFSET).cast::<*const CRITICAL_SECTION>();
        RtlIsCriticalSectionLockedByThread(*lock) != 0
    };
    !holds_loader_lock && !are_other_threads_dead()
}

pub(super) fn with_loader_lock(run: impl FnOnce()) {
    let mut cookie = 0;
    // SAFETY: the cookie is valid to write, and the outcome is optional without flags.
    if unsafe { LdrLockLoaderLock(0, ptr::null_mut(), &mut cookie) } >= 0 {
        run();
        // SAFETY: this thread took the lock, with this cookie.
        unsafe { LdrUnlockLoaderLock(0, cookie) };
    }
}

/// Keeps the DLL that holds `address` mapped for good, whoever calls `FreeLibrary`.
///
/// Call it for each function of another library that a graph may call later. It does nothing
/// for an address outside any library.
pub fn pin_image(address: usize) {
    pinned_module(address);
}

pub(super) fn pinned_module(address: usize) -> Option<HMODULE> {
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
    let mut module = ptr::null_mut();
    // SAFETY: the address is only compared, and `module` is valid to write.
    let is_found =
        unsafe { GetModuleHandleExW(flags, ptr::without_provenance(address), &mut module) };
    (is_found != 0).then_some(module)
}

/// A function that runs when a thread ends.
pub(crate) struct ThreadEnd(fn());

impl ThreadEnd {
    pub(crate) const fn new(callback: fn()) -> Self {
        Self(callback)
    }

    /// Has the function run at the end of the current thread.
    pub(crate) fn arm(&'static self) {
        struct Armed(fn());
        impl Drop for Armed {
            fn drop(&mut self) {
                (self.0)();
            }
        }
        thread_local!(static ARMED: RefCell<Vec<Armed>> = const { RefCell::new(Vec::new()) });
        let _ = ARMED.try_with(|armed| armed.borrow_mut().push(Armed(self.0)));
    }
}

pub(crate) fn without_signals<R>(spawn: impl FnOnce() -> R) -> R {
    spawn()
}

/// A device or a pipe, whose reader may have stalled.
pub(crate) struct Stream(File);

impl Stream {
    /// Standard error, without `std`'s or C's lock on it, which a stuck thread may hold.
    pub(crate) fn write_stderr(bytes: &[u8], patience: Duration) -> io::Result<()> {
        Self(io::stderr().as_handle().try_clone_to_owned()?.into()).write(bytes, patience)
    }

    /// Opens a device or a pipe. Returns `None` for any other path.
    pub(crate) fn open(path: &Path) -> Option<io::Result<Self>> {
        (!fs::metadata(path).ok()?.is_file()).then(|| File::create(path).map(Self))
    }

    /// A write cannot be given a time limit, so a thread makes it that can be left behind.
    pub(crate) fn write(&self, bytes: &[u8], patience: Duration) -> io::Result<()> {
        if !may_wait() {
            return (&self.0).write_all(bytes);
        }
        let (mut file, bytes) = (self.0.try_clone()?, bytes.to_vec());
        let (sender, outcome) = mpsc::channel();
        thread::Builder::new().spawn(move || sender.send(file.write_all(&bytes)))?;
        let stalled = |_| io::Error::new(ErrorKind::TimedOut, "its reader takes nothing");
        outcome.recv_timeout(patience).map_err(stalled)?
    }
}
