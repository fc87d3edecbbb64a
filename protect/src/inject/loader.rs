//! Runs code inside the dynamic linker, which has no interface for that once a process has started.
//!
//! Both ways here rest on indirect functions: to bind a symbol of that type, the dynamic linker
//! calls its resolver. Wrapping `dlopen` would not do. It searches by its caller's `RUNPATH`, and
//! has run the constructors, which may call a driver, by the time that it returns.

use std::cell::Cell;
use std::sync::OnceLock;
use std::{io, mem};

use super::arch::RARE_FUNCTION;
use super::hook::AnyHook;
use super::image::Image;
use super::symbols::Redirects;

/// On aarch64 it is told the processor's features.
type Resolver = extern "C" fn(usize, usize) -> usize;

thread_local! {
    /// The address of the `&mut dyn FnMut()` that this thread wants run under the lock.
    static JOB: Cell<usize> = const { Cell::new(0) };
}

/// Runs `job` while no other thread can load, relocate or unload a library.
///
/// `dlsym` holds that lock while it calls a resolver. So one of libc's functions is given a resolver
/// of ours for good, around the one that it has, and the function is looked up.
pub fn with_lock<T>(job: impl FnOnce() -> T) -> io::Result<T> {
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
    lastcall_shutdown::pin_image(own);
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

/// Installs the hook for `__cxa_finalize`, and has `on_load` called whenever libraries are loaded:
/// once they are all mapped, before they bind to each other, and before their constructors.
///
/// The start-up files that compilers link into each library refer to that function, and the dynamic
/// linker binds the reference at once. `on_load` is also called at other times.
///
/// # Safety
///
/// No other thread may be loading a library.
pub unsafe fn watch(
    finalize: &dyn AnyHook,
    on_load: fn(),
    redirects: &mut Redirects,
) -> io::Result<()> {
    static WATCHER: OnceLock<(fn(), usize)> = OnceLock::new();
    extern "C" fn resolve() -> usize {
        let Some(&(on_load, stand_in)) = WATCHER.get() else { return 0 };
        on_load();
        stand_in
    }

    let (_, stand_in, _) = finalize.parts();
    WATCHER.get_or_init(|| (on_load, stand_in));
    finalize.install_with(redirects, |symbols, versions| {
        let resolver = resolve as *const () as usize;
        // SAFETY: the resolver returns the hook's stand-in, and the caller keeps other threads out.
        versions.iter().try_for_each(|symbol| unsafe { symbols.make_indirect(symbol, resolver) })
    })
}
