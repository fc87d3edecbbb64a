//! What every Unix has in common: pinning an image, a thread's end and signals, and output that
//! can neither block nor kill the process.

use std::ffi::{c_int, c_void};
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// Here the other threads live until the process is gone.
pub(crate) fn are_other_threads_dead() -> bool {
    false
}

/// Whether this thread may wait for another. Here running threads go on under the loader's lock.
pub(crate) fn may_wait() -> bool {
    true
}

/// Keeps the shared library that holds `address` mapped for good, whoever calls `dlclose`.
///
/// Call it for each function of another library that a graph may call later. It does nothing
/// for an address outside any library.
pub fn pin_image(address: usize) {
    if cfg!(loom) {
        return;
    }
    let mut image = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` only compares the address, and fills `image` when it returns non-zero.
    // With `RTLD_NOLOAD`, `dlopen` runs no code of the library.
    unsafe {
        if libc::dladdr(ptr::without_provenance(address), image.as_mut_ptr()) != 0 {
            let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
            if libc::dlopen(image.assume_init().dli_fname, flags).is_null() {
                // The executable has no name to open. Leave the host no stale error.
                libc::dlerror();
            }
        }
    }
}

/// Calls the `exit` that [`interpose_exit`](crate::interpose_exit) hides.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub fn next_exit(status: c_int) -> ! {
    type Exit = unsafe extern "C" fn(c_int) -> !;
    // SAFETY: the name is a C string, and the symbol of that name has this signature.
    unsafe {
        let next = libc::dlsym(libc::RTLD_NEXT, c"exit".as_ptr());
        mem::transmute::<*mut c_void, Option<Exit>>(next).unwrap_or(libc::_exit)(status)
    }
}

/// A function that runs when a thread ends, after its thread-local destructors, but not in `exit`.
///
/// Whoever arms one must have pinned this library's image.
pub(crate) struct ThreadEnd {
    callback: fn(),
    key: AtomicU64,
}

impl ThreadEnd {
    const NO_KEY: u64 = u64::MAX;

    pub(crate) const fn new(callback: fn()) -> Self {
        Self { callback, key: AtomicU64::new(Self::NO_KEY) }
    }

    /// Has the function run at the end of the current thread.
    pub(crate) fn arm(&'static self) {
        // Loom's threads all run on one thread of the system, whose end is outside any model.
        if !cfg!(loom)
            && let Some(key) = self.key()
        {
            // SAFETY: the key exists, and its destructor expects this value.
            unsafe { libc::pthread_setspecific(key, ptr::from_ref(self).cast()) };
        }
    }

    /// The key is made without a lock, since another thread may fork at any moment.
    fn key(&self) -> Option<libc::pthread_key_t> {
        extern "C" fn destructor(this: *mut c_void) {
            // SAFETY: `arm` is the only one to set the key, and sets it to a static `ThreadEnd`.
            (unsafe { &*this.cast::<ThreadEnd>() }.callback)();
        }
        let order = Ordering::SeqCst;
        if self.key.load(order) == Self::NO_KEY {
            let mut key = 0;
            // SAFETY: `key` is valid to write, and a key that lost the race was never used.
            unsafe {
                if libc::pthread_key_create(&mut key, Some(destructor)) == 0
                    && self.key.compare_exchange(Self::NO_KEY, key as u64, order, order).is_err()
                {
                    libc::pthread_key_delete(key);
                }
            }
        }
        let key = self.key.load(order);
        (key != Self::NO_KEY).then_some(key as libc::pthread_key_t)
    }
}

/// Runs `spawn` with asynchronous signals blocked. The new thread inherits the mask, and so
/// never takes a signal that the host meant for a thread of its own.
pub(crate) fn without_signals<R>(spawn: impl FnOnce() -> R) -> R {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    // SAFETY: a signal set is plain data, and each call gets a valid pointer to one.
    let asynchronous = unsafe {
        let mut set = mem::zeroed();
        libc::sigfillset(&mut set);
        for fault in [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP] {
            libc::sigdelset(&mut set, fault);
        }
        set
    };
    with_blocked(&asynchronous, spawn)
}

fn with_blocked<R>(signals: &libc::sigset_t, run: impl FnOnce() -> R) -> R {
    let mut before = MaybeUninit::uninit();
    // SAFETY: both pointers are valid. The call fails only for an unknown first argument.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, signals, before.as_mut_ptr()) };
    let result = run();
    // SAFETY: `before` was filled in above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    result
}

/// Runs `write`, and takes back the `SIGPIPE` that it raises if the reader is gone.
fn without_sigpipe(write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    // SAFETY: a signal set is plain data, and each call gets a valid pointer to one.
    let sigpipe = unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGPIPE);
        set
    };
    // SAFETY: as above.
    let is_pending = || unsafe {
        let mut pending = mem::zeroed();
        libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, libc::SIGPIPE) == 1
    };
    with_blocked(&sigpipe, || {
        let was_pending = is_pending();
        let written = write();
        let is_broken = written.as_ref().is_err_and(|error| error.kind() == ErrorKind::BrokenPipe);
        if is_broken && !was_pending && is_pending() {
            // SAFETY: both pointers are valid. The signal is pending, so the call returns at once.
            unsafe { libc::sigwait(&sigpipe, &mut 0) };
        }
        written
    })
}

/// A descriptor that belongs to somebody else, and whose reader may have stalled or gone.
///
/// Its flags are shared with its owner, so it is polled, and not made non-blocking.
pub(crate) struct Stream(File);

impl Stream {
    /// Standard error, without `std`'s lock on it, which a stuck thread may hold.
    pub(crate) fn write_stderr(bytes: &[u8], patience: Duration) -> io::Result<()> {
        // SAFETY: the file is never dropped, so it does not close the descriptor. If that is
        // closed already, the write fails.
        mem::ManuallyDrop::new(Self(unsafe { File::from_raw_fd(2) })).write(bytes, patience)
    }

    /// Opens what must be written to, and never replaced: a device, a pipe, or a file that this
    /// process is writing, as `/dev/stderr` may be. Returns `None` for any other path.
    pub(crate) fn open(path: &Path) -> Option<io::Result<Self>> {
        let target = fs::metadata(path).ok()?;
        let is_target = |descriptor: &fs::DirEntry| {
            let open = fs::metadata(descriptor.path());
            open.is_ok_and(|open| (open.dev(), open.ino()) == (target.dev(), target.ino()))
        };
        let descriptors = fs::read_dir("/dev/fd").into_iter().flatten().flatten().filter(is_target);
        let mut numbers = descriptors.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        if let Some(stream) = numbers.find_map(Self::duplicate_if_writable) {
            return Some(Ok(stream));
        }
        // Without the flag, opening a FIFO waits for a reader.
        let open = || OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK).open(path);
        (!target.is_file()).then(|| open().map(Self))
    }

    fn duplicate_if_writable(descriptor: RawFd) -> Option<Self> {
        // SAFETY: neither call takes a pointer, and nothing else owns the new descriptor.
        unsafe {
            if libc::fcntl(descriptor, libc::F_GETFL) & libc::O_ACCMODE == libc::O_RDONLY {
                return None;
            }
            let copy = libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0);
            (copy >= 0).then(|| Self(File::from_raw_fd(copy)))
        }
    }

    /// Writes all of `bytes`, unless the stream takes nothing for `patience`.
    pub(crate) fn write(&self, mut bytes: &[u8], patience: Duration) -> io::Result<()> {
        without_sigpipe(|| {
            while !bytes.is_empty() {
                // A pipe that polls as writable takes this much without blocking.
                let part = &bytes[..bytes.len().min(libc::PIPE_BUF)];
                match self.wait_until_writable(patience).and_then(|()| (&self.0).write(part)) {
                    Ok(0) => return Err(ErrorKind::WriteZero.into()),
                    Ok(written) => bytes = &bytes[written..],
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        })
    }

    fn wait_until_writable(&self, patience: Duration) -> io::Result<()> {
        let mut request =
            libc::pollfd { fd: self.0.as_raw_fd(), events: libc::POLLOUT, revents: 0 };
        let millis = c_int::try_from(patience.as_millis()).unwrap_or(c_int::MAX);
        // A periodic signal, such as a profiler's, would otherwise restart the wait for good.
        // SAFETY: one valid request is passed.
        without_signals(|| match unsafe { libc::poll(&mut request, 1, millis) } {
            0 => Err(io::Error::new(ErrorKind::TimedOut, "its reader takes nothing")),
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        })
    }
}

impl From<OwnedFd> for Stream {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor.into())
    }
}
