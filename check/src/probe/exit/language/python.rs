//! CPython, through functions of its stable ABI, which are found in the process and never linked.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use crate::probe::api::poll_until;
use lastcall_protect::inject::Image;

/// How long a thread is parked at most, in case it holds a lock that the exit needs.
const LONGEST_PARKING: Duration = Duration::from_secs(10);

type Object = *mut c_void;

static PYTHON: OnceLock<Python> = OnceLock::new();
static IS_SCHEDULED: AtomicBool = AtomicBool::new(false);
/// The thread that was last joined after Python's end.
static JOINED: AtomicU64 = AtomicU64::new(0);

/// Declares [`Python`], with a field for each C function.
macro_rules! functions {
    ($($field:ident = $name:literal: $type:ty,)*) => {
        struct Python {
            extent: Range<usize>,
            before_end: fn(),
            $($field: $type,)*
        }

        impl Python {
            fn find(image: &Image<'_>, before_end: fn()) -> Option<Self> {
                Some(Self {
                    // SAFETY: this is the type that Python's headers give the function.
                    $($field: unsafe { mem::transmute::<usize, $type>(image.function($name)?) },)*
                    extent: image.extent(),
                    before_end,
                })
            }
        }
    };
}

functions! {
    is_initialized = "Py_IsInitialized": extern "C" fn() -> c_int,
    add_pending_call = "Py_AddPendingCall": extern "C" fn(extern "C-unwind" fn(Object) -> c_int, Object) -> c_int,
    import = "PyImport_ImportModule": unsafe extern "C-unwind" fn(*const c_char) -> Object,
    new_function = "PyCFunction_NewEx": unsafe extern "C-unwind" fn(*const Method, Object, Object) -> Object,
    call_method = "PyObject_CallMethod": unsafe extern "C-unwind" fn(Object, *const c_char, *const c_char, ...) -> Object,
    new_bool = "PyBool_FromLong": unsafe extern "C" fn(i64) -> Object,
    release = "Py_DecRef": unsafe extern "C-unwind" fn(Object),
    clear_error = "PyErr_Clear": unsafe extern "C-unwind" fn(),
    save_thread = "PyEval_SaveThread": unsafe extern "C" fn() -> Object,
    restore_thread = "PyEval_RestoreThread": unsafe extern "C-unwind" fn(Object),
}

/// `PyMethodDef`.
#[repr(C)]
struct Method {
    name: &'static c_char,
    function: extern "C-unwind" fn(Object, Object) -> Object,
    flags: c_int,
    doc: Option<&'static c_char>,
}

/// If Python is running, has it call `before_end` among its `atexit` functions, with the interpreter
/// unlocked. Any thread may call this, whether or not it holds that lock.
pub(crate) fn watch(before_end: fn()) {
    if IS_SCHEDULED.load(Relaxed) {
        return;
    }
    let Some(found) = Image::find(|image| Python::find(image, before_end)) else { return };
    if (found.is_initialized)() == 0 || IS_SCHEDULED.swap(true, Relaxed) {
        return;
    }
    lastcall_shutdown::pin_image(found.extent.start);
    let python = PYTHON.get_or_init(|| found);
    // The main thread makes the call between two instructions, and at the latest before `atexit`.
    if (python.add_pending_call)(register, ptr::null_mut()) != 0 {
        IS_SCHEDULED.store(false, Relaxed);
    }
}

/// Whether Python will say when it ends.
#[inline]
pub fn is_watched() -> bool {
    IS_SCHEDULED.load(Relaxed)
}

/// Does `atexit.register(before_end)`.
extern "C-unwind" fn register(_: Object) -> c_int {
    const METH_NOARGS: c_int = 4;
    const NAME: &CStr = c"lastcall_drain";
    static METHOD: Method = Method {
        // SAFETY: the pointer is to the first byte of a static string.
        name: unsafe { &*NAME.as_ptr() },
        function: at_end,
        flags: METH_NOARGS,
        doc: None,
    };
    let Some(python) = PYTHON.get() else { return 0 };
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
    let Some(python) = PYTHON.get() else { return ptr::null_mut() };
    // SAFETY: Python calls this with the lock held. Callbacks need it in order to finish.
    unsafe {
        let state = (python.save_thread)();
        (python.before_end)();
        (python.restore_thread)(state);
        (python.new_bool)(1)
    }
}

/// Whether a Python that was being watched has run its `atexit` functions.
pub(crate) fn has_ended() -> bool {
    PYTHON.get().is_some_and(|python| (python.is_initialized)() == 0)
}

/// Whether a call of `pthread_exit` from this address is Python's, after its end.
///
/// Up to 3.13, Python ends a thread that then wants the interpreter in that way. It unwinds the stack,
/// and the C++ frames of PyTorch or PyOpenCL abort the process.
pub(crate) fn is_ending_thread(caller: usize) -> bool {
    PYTHON.get().is_some_and(|python| python.extent.contains(&caller)) && has_ended()
}

/// Parks such a thread, as later versions do themselves, unless another thread waits for it to end.
pub(crate) fn park() {
    // SAFETY: the call takes no argument and cannot fail.
    let own = unsafe { libc::pthread_self() };
    poll_until(Instant::now() + LONGEST_PARKING, || JOINED.load(Relaxed) == own);
}

/// Called before `pthread_join`.
pub(crate) fn before_join(thread: libc::pthread_t) {
    if has_ended() {
        JOINED.store(thread, Relaxed);
    }
}
