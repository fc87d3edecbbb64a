//! Learns when Python ends, since it then frees the frames of all threads but one.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{OnceLock, RwLock};

use lastcall_protect::inject::thread_id;

use super::abi::{Method, Object, Python};
use super::frames::Frames;

static IS_WATCHED: AtomicBool = AtomicBool::new(false);
/// The thread that is ending Python. Other threads read their frames only under this lock.
static ENDER: RwLock<Option<u32>> = RwLock::new(None);
static ON_END: OnceLock<fn()> = OnceLock::new();

thread_local! {
    static IS_ENDED: Cell<bool> = const { Cell::new(false) };
}

/// If Python is running, arranges to hear of its end, after which frames can be read. Any thread may
/// call this, whether or not it holds the interpreter's lock.
pub fn watch() {
    if IS_WATCHED.load(Relaxed) {
        return;
    }
    let Some(python) = Python::find() else { return };
    lastcall_shutdown::pin_image(python.extent.start);
    if (python.is_initialized)() == 0 || IS_WATCHED.swap(true, Relaxed) {
        return;
    }
    // The main thread makes the call between two instructions, and at the latest before `atexit`.
    if (python.add_pending_call)(register, ptr::null_mut()) != 0 {
        IS_WATCHED.store(false, Relaxed);
    }
}

/// Has a watched Python call `function` among its `atexit` functions, with the interpreter unlocked.
pub fn on_end(function: fn()) {
    ON_END.get_or_init(|| function);
}

/// Does `atexit.register(at_end)`.
extern "C-unwind" fn register(_: Object) -> c_int {
    const METH_NOARGS: c_int = 4;
    const NAME: &CStr = c"lastcall_at_end";
    static METHOD: Method = Method {
        // SAFETY: the pointer is to the first byte of a static string.
        name: unsafe { &*NAME.as_ptr() },
        function: at_end,
        flags: METH_NOARGS,
        doc: None,
    };
    let Some(python) = Python::found() else { return 0 };
    // SAFETY: a pending call holds the interpreter's lock. `Py_DecRef` accepts null.
    unsafe {
        let function = (python.new_function)(&METHOD, ptr::null_mut(), ptr::null_mut());
        let module = (python.import)(c"atexit".as_ptr());
        if !function.is_null() && !module.is_null() {
            let result =
                (python.call_method)(module, c"register".as_ptr(), c"O".as_ptr(), function);
            (python.release)(result);
        }
        (python.clear_error)();
        (python.release)(module);
        (python.release)(function);
    }
    0
}

extern "C-unwind" fn at_end(_: Object, _: Object) -> Object {
    let Some(python) = Python::found() else { return ptr::null_mut() };
    // SAFETY: Python calls this with the lock held. Callbacks need it in order to finish.
    unsafe {
        let state = (python.save_thread)();
        ON_END.get().inspect(|function| function());
        // In a forked child, the lock may be held for a thread that does not exist.
        for _ in 0..1000 {
            if let Ok(mut ender) = ENDER.try_write() {
                *ender = Some(thread_id());
                break;
            }
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
        (python.restore_thread)(state);
        (python.new_bool)(1)
    }
}

/// Gives `read` the current thread's frames, or none if they could be freed meanwhile.
#[inline]
pub fn with_frames<R>(read: impl FnOnce(Frames) -> R) -> R {
    let ender = IS_WATCHED.load(Relaxed).then(|| ENDER.try_read().ok()).flatten();
    let may_read = ender.as_deref().is_some_and(|it| it.is_none_or(|id| id == thread_id()));
    match Python::found().filter(|python| may_read && (python.is_initialized)() != 0) {
        // SAFETY: Python's end waits for the lock that `ender` holds, or runs on this thread.
        Some(python) => read(unsafe { Frames::of_current_thread(python) }),
        None => read(Frames::NONE),
    }
}

/// The frames of a thread that a signal has stopped for good.
///
/// # Safety
///
/// Reading them can fault, which must do no harm.
pub unsafe fn frames_at_death() -> Frames {
    let is_main = thread_id() == std::process::id();
    match Python::find().filter(|python| (python.is_initialized)() != 0 || is_main) {
        // SAFETY: the caller accepts a fault.
        Some(python) => unsafe { Frames::of_current_thread(python) },
        None => Frames::NONE,
    }
}

/// Whether Python has run its `atexit` functions, and begun to tear itself down.
pub fn is_ending() -> bool {
    Python::find().is_some_and(|python| (python.is_finalizing)() != 0)
}

/// Up to 3.13, a Python that is ending calls `pthread_exit` on a thread that wants the interpreter, and
/// the C++ frames of PyTorch or PyOpenCL abort the process.
pub fn note_thread_is_ended() {
    IS_ENDED.set(true);
}

/// Whether Python has called `pthread_exit` on the current thread.
pub fn is_ending_thread() -> bool {
    IS_ENDED.get()
}
