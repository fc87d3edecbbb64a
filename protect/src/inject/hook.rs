//! Stands in for a function of libc.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{io, mem};

use super::image::Image;
use super::symbols::Redirects;

/// Declares statics that each hook the C function of a name and a type with a stand-in.
#[doc(hidden)]
#[macro_export]
macro_rules! hooks {
    ($(static $hook:ident: $type:ty = $name:literal => $stand_in:path;)*) => {$(
        // SAFETY: each type is the one in libc's headers, with words in place of the pointers that
        // are only handed on, and each stand-in ends in a call of the original.
        static $hook: Hook<$type> = unsafe { Hook::new($name, $stand_in) };
    )*};
}
pub use hooks;

/// A stand-in for the C function of some name and of type `F`.
pub struct Hook<F> {
    name: &'static str,
    original: AtomicUsize,
    stand_in: F,
}

/// A hook of any type.
pub trait AnyHook: Sync {
    /// The function's name, the stand-in's address, and where the original's is kept.
    fn parts(&self) -> (&'static str, usize, &AtomicUsize);
}

impl<F: Copy + Sync> Hook<F> {
    /// # Safety
    ///
    /// `F` must be the type of a pointer to the C function `name`, and `stand_in` do its job.
    pub const unsafe fn new(name: &'static str, stand_in: F) -> Self {
        assert!(size_of::<F>() == size_of::<usize>());
        Self { name, original: AtomicUsize::new(0), stand_in }
    }

    /// The function that the hook hides. It is known before anything can bind to the stand-in.
    pub fn original(&self) -> F {
        let address = self.original.load(Acquire);
        assert!(address != 0, "{} is not hooked", self.name);
        // SAFETY: this is the address of the function, whose type `new` was told.
        unsafe { mem::transmute_copy(&address) }
    }
}

impl<F: Copy + Sync> AnyHook for Hook<F> {
    fn parts(&self) -> (&'static str, usize, &AtomicUsize) {
        // SAFETY: `F` is a function pointer.
        (self.name, unsafe { mem::transmute_copy(&self.stand_in) }, &self.original)
    }
}

impl dyn AnyHook + '_ {
    /// Redirects the function for all who bind to it later, and notes it for the others.
    ///
    /// That is libc's definition, unless a sanitizer or the like comes first, which has looked up
    /// libc's already and would bypass a hook there.
    pub fn install(&self, redirects: &mut Redirects) -> io::Result<()> {
        let (name, stand_in, original) = self.parts();
        let installed = Image::find(|image| {
            let symbols = image.symbols()?;
            let current = symbols.find(name).filter(|symbol| !symbol.is_indirect)?;
            original.store(current.address, Release);
            redirects.add(&current, stand_in);
            let same = symbols.versions(name).filter(|symbol| symbol.address == current.address);
            let changes: Vec<_> = same.map(|symbol| (symbol, stand_in)).collect();
            // SAFETY: `Hook::new` was promised that the stand-in does the function's job.
            Some(unsafe { symbols.redirect(&changes) })
        });
        installed.unwrap_or_else(|| Err(io::Error::other(format!("{name} cannot be hooked"))))
    }
}
