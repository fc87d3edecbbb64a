//! Hears of each array in CuPy's pools.
//!
//! A pool calls the `MemoryHook`s of the current thread. To be among those of every thread, the probe
//! replaces the two C functions by which the pool asks for them. Cython hands such functions from one
//! module to another in capsules, so those are changed just before `cupy.cuda.memory` reads them.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use lastcall_protect::inject::Image;

use super::pools;
use crate::ledger::Pool;
use crate::probe::record::python::{Object, Python};

/// A method that is given the keywords of its call.
type Method = extern "C-unwind" fn(Object, Object, Object) -> Object;

/// `PyMethodDef`.
#[repr(C)]
struct Definition {
    name: *const c_char,
    method: Method,
    flags: c_int,
    doc: usize,
}

/// The addresses of CuPy's own `PyInit_memory` and `get_memory_hooks`, and of the probe's hook.
static START_MODULE: OnceLock<usize> = OnceLock::new();
static THREADS_HOOKS: AtomicUsize = AtomicUsize::new(0);
static HOOK: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_CALLING: Cell<bool> = const { Cell::new(false) };
}

/// Whether the current call of the driver is a pool's, for memory that it will lend.
pub fn is_calling() -> bool {
    IS_CALLING.get()
}

/// Hooks the start of `cupy.cuda.memory`, if this is that module.
pub fn adopt(image: &Image<'_>) {
    let is_module = || image.path.to_string_lossy().contains("/cupy/cuda/memory.");
    if let Some(symbols) = image.symbols()
        && let Some(symbol) = symbols.find("PyInit_memory").filter(|_| is_module())
        && START_MODULE.set(symbol.address).is_ok()
    {
        // SAFETY: the stand-in ends in a call of the original. If this fails, the pool is not seen into.
        let _ = unsafe { symbols.redirect(&[(symbol, start_module as *const () as usize)]) };
    }
}

extern "C-unwind" fn start_module() -> Object {
    // SAFETY: Python imports a module with its lock held, and this is the type of a module's start.
    unsafe {
        if let Some(python) = Python::find() {
            join_hooks(python);
            (python.clear_error)();
        }
        mem::transmute::<usize, extern "C-unwind" fn() -> Object>(*START_MODULE.wait())()
    }
}

/// # Safety
///
/// The thread must hold the interpreter's lock. The objects that this gets are kept for good.
unsafe fn join_hooks(python: &Python) -> Option<()> {
    const WITH_KEYWORDS: c_int = 1 | 2;
    const METHODS: [(&CStr, Method); 6] = [
        (c"alloc_preprocess", before_driver),
        (c"alloc_postprocess", after_driver),
        (c"malloc_preprocess", ignore),
        (c"malloc_postprocess", after_lending),
        (c"free_preprocess", before_return),
        (c"free_postprocess", ignore),
    ];
    let some = |object: Object| (!object.is_null()).then_some(object);
    // SAFETY: each call gets live objects and C strings. A capsule's name is the type of its function.
    unsafe {
        let module = some((python.import)(c"cupy.cuda.memory_hook".as_ptr()))?;
        let exported = some((python.attribute)(module, c"__pyx_capi__".as_ptr()))?;
        let capsule = |name: &CStr, of_type: &str| {
            let capsule = some((python.dict_item)(exported, name.as_ptr()))?;
            let found = CStr::from_ptr((python.capsule_name)(capsule).as_ref()?);
            found.to_bytes().starts_with(of_type.as_bytes()).then_some((capsule, found))
        };
        let (has_hooks, _) = capsule(c"_has_memory_hooks", "int (int")?;
        let (get_hooks, name) = capsule(c"get_memory_hooks", "PyObject *(int")?;
        THREADS_HOOKS
            .store(some((python.capsule_pointer)(get_hooks, name.as_ptr()))? as usize, Relaxed);

        let hook = some((python.new_module)(c"lastcall".as_ptr()))?;
        for (name, method) in METHODS {
            let definition =
                Definition { name: name.as_ptr(), method, flags: WITH_KEYWORDS, doc: 0 };
            let definition = Box::into_raw(Box::new(definition)).cast();
            let function =
                some((python.new_function)(definition, ptr::null_mut(), ptr::null_mut()))?;
            ((python.set_attribute)(hook, name.as_ptr(), function) == 0).then_some(())?;
        }
        HOOK.store(hook as usize, Relaxed);
        (python.set_capsule)(get_hooks, all_hooks as *const () as usize);
        (python.set_capsule)(has_hooks, always as *const () as usize);
    }
    Some(())
}

extern "C" fn always(_: c_int) -> c_int {
    1
}

/// A new dictionary with the thread's own hooks and the probe's.
extern "C-unwind" fn all_hooks(flag: c_int) -> Object {
    let Some(python) = Python::found() else { return ptr::null_mut() };
    // SAFETY: CuPy calls this with the interpreter's lock held, in place of the function of this type.
    unsafe {
        let get: extern "C-unwind" fn(c_int) -> Object =
            mem::transmute(THREADS_HOOKS.load(Relaxed));
        let own = get(flag);
        if own.is_null() {
            return own;
        }
        let all = (python.copy_dict)(own);
        (python.release)(own);
        let hook = HOOK.load(Relaxed) as Object;
        if !all.is_null() && (python.set_dict_item)(all, hook, hook) != 0 {
            (python.clear_error)();
        }
        all
    }
}

/// Gives `hear` the device, the address and the size that a hook's method was called with.
fn method(keywords: Object, hear: impl FnOnce([usize; 3])) -> Object {
    let Some(python) = Python::found() else { return ptr::null_mut() };
    // SAFETY: Python calls a method with its lock held, and CuPy gives it these keywords as integers.
    let number = |name: &CStr| unsafe {
        let value = (python.dict_item)(keywords, name.as_ptr());
        let number = if value.is_null() { 0 } else { (python.to_number)(value) };
        usize::try_from(number).inspect_err(|_| (python.clear_error)()).unwrap_or(usize::MAX)
    };
    hear([c"device_id", c"mem_ptr", c"mem_size"].map(number));
    ignore(keywords, keywords, keywords)
}

extern "C-unwind" fn ignore(_: Object, _: Object, _: Object) -> Object {
    // SAFETY: Python calls a method with its lock held.
    Python::found().map_or(ptr::null_mut(), |python| unsafe { (python.new_bool)(0) })
}

extern "C-unwind" fn before_driver(_: Object, _: Object, keywords: Object) -> Object {
    method(keywords, |_| IS_CALLING.set(true))
}

extern "C-unwind" fn after_driver(_: Object, _: Object, keywords: Object) -> Object {
    method(keywords, |_| IS_CALLING.set(false))
}

extern "C-unwind" fn after_lending(_: Object, _: Object, keywords: Object) -> Object {
    method(keywords, |[device, address, bytes]| match (address, bytes) {
        (_, 0) => {}
        (0, _) => pools::refuse(device, bytes),
        _ => pools::lend(Pool::CuPy, device, address, bytes),
    })
}

extern "C-unwind" fn before_return(_: Object, _: Object, keywords: Object) -> Object {
    method(keywords, |[device, address, _]| pools::take_back(Pool::CuPy, device, address))
}
