//! Runs code inside the dynamic linker, which has no interface for that once a process has started.
//!
//! Both ways here rest on indirect functions: to bind a symbol of that type, the dynamic linker
//! calls its resolver. Wrapping `dlopen` would not do. It searches by its caller's `RUNPATH`, and
//! has run the constructors, which may call a driver, by the time that it returns.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::{io, mem};

use super::arch::RARE_FUNCTION;
use super::image::Image;

/// On aarch64 it is told the processor's features.
type Resolver = extern "C" fn(usize, usize) -> usize;

thread_local! {
    /// The address of the `&mut dyn FnMut()` that this thread wants run under the lock.
    static JOB: Cell<usize> = const { Cell::new(0) };
}

/// Keeps the library that holds `address` in the process for good.
pub(crate) fn pin(address: usize) {
    let path = Image::holding(address, |image| image.path.to_owned());
    let Some(path) = path.filter(|path| !path.is_empty()) else { return };
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
    // SAFETY: the path is a C string, and with `RTLD_NOLOAD` nothing is loaded.
    unsafe {
        if libc::dlopen(path.as_ptr(), flags).is_null() {
            // Leave the program no stale error.
            libc::dlerror();
        }
    }
}

/// An address in the library that `dlopen` gave this handle for.
///
/// # Safety
///
/// The handle must be open, or null.
pub(crate) unsafe fn address_in(handle: *mut c_void) -> usize {
    // SAFETY: a handle points to the `link_map` of <link.h>, whose third word is the address of the
    // library's dynamic section.
    unsafe { handle.cast::<[usize; 3]>().as_ref() }.map_or(0, |map| map[2])
}

/// Runs `job` while no other thread can load, relocate or unload a library.
///
/// `dlsym` holds that lock while it calls a resolver. So one of libc's functions is given a resolver
/// of ours for good, around the one that it has, and the function is looked up. So this
/// image must have been pinned or preloaded.
pub(crate) fn with_lock<T>(job: impl FnOnce() -> T) -> io::Result<T> {
    /// What the symbol held, and whether that is a resolver.
    static WRAPPED: OnceLock<(usize, bool)> = OnceLock::new();
    extern "C" fn resolve(features: usize, more: usize) -> usize {
        // SAFETY: the address is zero, or that of a closure in the frame that called `dlsym`.
        if let Some(job) = unsafe { (JOB.take() as *mut &mut dyn FnMut()).as_mut() } {
            job();
        }
        match *WRAPPED.wait() {
            // SAFETY: this is the resolver that the symbol had.
            (resolver, true) => unsafe {
                mem::transmute::<usize, Resolver>(resolver)(features, more)
            },
            (function, false) => function,
        }
    }

    let own = resolve as *const () as usize;
    let name = RARE_FUNCTION.to_string_lossy();
    let wrapped = Image::find(|image| {
        let symbols = image.symbols().filter(|_| image.has_soname("libc.so"))?;
        let symbol = symbols.find(&name)?;
        if WRAPPED.set((symbol.address, symbol.is_indirect)).is_err() {
            return Some(Ok(()));
        }
        // SAFETY: the new resolver gives the old answer, and its image is pinned. An indirect function
        // changes by a single store, and a plain one is one that no program binds.
        Some(unsafe { symbols.make_indirect(&symbol, own) })
    });
    wrapped.transpose()?;

    let mut job = Some(job);
    let mut result = None;
    let mut run: &mut dyn FnMut() = &mut || result = job.take().map(|job| job());
    JOB.set(&raw mut run as usize);
    // SAFETY: the name is a C string.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, RARE_FUNCTION.as_ptr()) };
    JOB.set(0);
    result.ok_or_else(|| io::Error::other("the dynamic linker's lock cannot be taken"))
}

/// Has `on_load` called whenever libraries are loaded: once they are all mapped, before they bind to
/// each other, and before their constructors. It is also called at other times.
///
/// The start-up files that compilers link into each library refer to `__cxa_finalize`, and the
/// dynamic linker binds that reference at once. So that function is given a resolver.
///
/// # Safety
///
/// No other thread may be loading a library, and this is called once.
pub unsafe fn watch(on_load: fn()) -> io::Result<()> {
    const NAME: &str = "__cxa_finalize";
    static WATCHER: OnceLock<(fn(), usize)> = OnceLock::new();
    extern "C" fn resolve() -> usize {
        let &(on_load, function) = WATCHER.wait();
        on_load();
        function
    }

    let changed = Image::find(|image| {
        let symbols = image.symbols()?;
        let function = image.function(NAME)?;
        WATCHER.get_or_init(|| (on_load, function));
        let resolver = resolve as *const () as usize;
        // SAFETY: the resolver returns what the symbol held, and the caller keeps other threads out.
        let change = |symbol| unsafe { symbols.make_indirect(&symbol, resolver) };
        Some(symbols.versions(NAME).try_for_each(change))
    });
    changed.unwrap_or_else(|| Err(io::Error::other(format!("{NAME} cannot be hooked"))))
}
