//! The functions of CPython's C API that the probe calls.

use std::ffi::{c_char, c_int, c_long, c_void};
use std::mem;
use std::ops::Range;
use std::sync::OnceLock;

use lastcall_protect::inject::Image;

pub type Object = *mut c_void;

/// `PyMethodDef`.
#[repr(C)]
pub struct Method {
    pub name: &'static c_char,
    pub function: extern "C-unwind" fn(Object, Object) -> Object,
    pub flags: c_int,
    pub doc: Option<&'static c_char>,
}

/// Declares [`Python`], with a field for each C function. It has the first name that is defined.
macro_rules! functions {
    ($($field:ident = $($name:literal)|+: $type:ty,)*) => {
        pub struct Python {
            pub extent: Range<usize>,
            /// Whether it is a debug build whose objects are longer.
            pub traces_references: bool,
            $(pub $field: $type,)*
        }

        impl Python {
            fn of(image: &Image<'_>) -> Option<Self> {
                let find = |names: &[&str]| names.iter().find_map(|name| image.function(name));
                Some(Self {
                    // SAFETY: this is the type that Python's headers give the function.
                    $($field: unsafe { mem::transmute::<usize, $type>(find(&[$($name),+])?) },)*
                    extent: image.extent(),
                    traces_references: image.defines("PyModule_Create2TraceRefs"),
                })
            }
        }
    };
}

functions! {
    is_initialized = "Py_IsInitialized": extern "C" fn() -> c_int,
    is_finalizing = "Py_IsFinalizing" | "_Py_IsFinalizing": extern "C" fn() -> c_int,
    version = "Py_GetVersion": extern "C" fn() -> *const c_char,
    thread_state = "PyGILState_GetThisThreadState": extern "C" fn() -> usize,
    line_at = "PyCode_Addr2Line": unsafe extern "C" fn(usize, c_int) -> c_int,
    add_pending_call = "Py_AddPendingCall": extern "C" fn(extern "C-unwind" fn(Object) -> c_int, Object) -> c_int,
    import = "PyImport_ImportModule": unsafe extern "C-unwind" fn(*const c_char) -> Object,
    new_function = "PyCFunction_NewEx": unsafe extern "C-unwind" fn(*const Method, Object, Object) -> Object,
    call_method = "PyObject_CallMethod": unsafe extern "C-unwind" fn(Object, *const c_char, *const c_char, ...) -> Object,
    attribute = "PyObject_GetAttrString": unsafe extern "C-unwind" fn(Object, *const c_char) -> Object,
    set_attribute = "PyObject_SetAttrString": unsafe extern "C-unwind" fn(Object, *const c_char, Object) -> c_int,
    new_module = "PyModule_New": unsafe extern "C-unwind" fn(*const c_char) -> Object,
    dict_item = "PyDict_GetItemString": unsafe extern "C-unwind" fn(Object, *const c_char) -> Object,
    set_dict_item = "PyDict_SetItem": unsafe extern "C-unwind" fn(Object, Object, Object) -> c_int,
    copy_dict = "PyDict_Copy": unsafe extern "C-unwind" fn(Object) -> Object,
    capsule_name = "PyCapsule_GetName": unsafe extern "C" fn(Object) -> *const c_char,
    capsule_pointer = "PyCapsule_GetPointer": unsafe extern "C" fn(Object, *const c_char) -> Object,
    set_capsule = "PyCapsule_SetPointer": unsafe extern "C" fn(Object, usize) -> c_int,
    list_item = "PyList_GetItem": unsafe extern "C" fn(Object, isize) -> Object,
    to_number = "PyLong_AsLong": unsafe extern "C-unwind" fn(Object) -> c_long,
    new_bool = "PyBool_FromLong": unsafe extern "C" fn(c_long) -> Object,
    release = "Py_DecRef": unsafe extern "C-unwind" fn(Object),
    clear_error = "PyErr_Clear": unsafe extern "C-unwind" fn(),
    take_lock = "PyGILState_Ensure": unsafe extern "C-unwind" fn() -> c_int,
    save_thread = "PyEval_SaveThread": unsafe extern "C" fn() -> Object,
    restore_thread = "PyEval_RestoreThread": unsafe extern "C-unwind" fn(Object),
}

static FOUND: OnceLock<Python> = OnceLock::new();

impl Python {
    /// Looks through the loaded libraries, until it has found Python once. This allocates nothing.
    pub fn find() -> Option<&'static Self> {
        Self::found().or_else(|| Image::find(Self::of).map(|python| FOUND.get_or_init(|| python)))
    }

    #[inline]
    pub fn found() -> Option<&'static Self> {
        FOUND.get()
    }
}
