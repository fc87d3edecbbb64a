//! The arguments of a call that a thunk has caught.

use std::mem;
use std::ops::{Index, IndexMut};
use std::sync::OnceLock;

/// How many functions can be redirected.
pub const COUNT: usize = crate::ledger::FUNCTIONS;
/// The most words of arguments that can be handed on. A wider function must not get a thunk.
pub const MOST_WORDS: usize = 16;
/// How many words of arguments go in registers.
const REGISTERS: usize = if cfg!(target_arch = "aarch64") { 8 } else { 6 };

/// Is given each call, with the number of its thunk, and returns the result.
pub type Handler = fn(u16, &mut Arguments) -> usize;

static HANDLER: OnceLock<Handler> = OnceLock::new();

/// Must be called before any thunk is handed out.
pub fn set_handler(handler: Handler) {
    HANDLER.get_or_init(|| handler);
}

/// Where a call came from.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Caller {
    /// Its stack pointer, which is also where the arguments on the stack begin.
    pub stack: usize,
    pub return_address: usize,
}

/// The arguments of a call. The thunks fill this in by its offsets.
#[repr(C)]
pub struct Arguments {
    /// The upper half of an argument of 32 bits is arbitrary.
    words: [usize; MOST_WORDS],
    floats: [f64; 8],
    pub caller: Caller,
}

const _: () = assert!(mem::offset_of!(Arguments, caller) == 192 && size_of::<Arguments>() == 208);

/// Hands the call that thunk `number` has caught to the handler.
pub(super) extern "C-unwind" fn enter(number: usize, arguments: &mut Arguments) -> usize {
    let handler = HANDLER.get().expect("a thunk is handed out only once there is a handler");
    handler(number as u16, arguments)
}

impl Arguments {
    #[inline]
    pub fn new(given: &[usize]) -> Self {
        let mut words = [0; MOST_WORDS];
        words[..given.len()].copy_from_slice(given);
        Self { words, floats: [0.0; _], caller: Caller::default() }
    }

    /// Adds the arguments that are on the stack. What lies beyond them may not be mapped.
    ///
    /// # Safety
    ///
    /// These must be a thunk's arguments, and its function take `width` words.
    #[inline]
    pub unsafe fn read_stack(&mut self, width: usize) {
        let stack = self.caller.stack as *const usize;
        for index in REGISTERS..width {
            // SAFETY: the caller put them there.
            self.words[index] = unsafe { stack.add(index - REGISTERS).read_volatile() };
        }
    }

    /// Calls `function` with as many of the arguments as it takes.
    ///
    /// # Safety
    ///
    /// `function` must be a C function, and those arguments valid for it.
    pub unsafe fn pass_to(&self, function: usize) -> usize {
        type W = usize;
        type F = f64;
        #[rustfmt::skip]
        type Widest = unsafe extern "C-unwind" fn(W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, F, F, F, F, F, F, F, F) -> W;
        let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p] = self.words;
        let [s, t, u, v, w, x, y, z] = self.floats;
        // SAFETY: in both ABIs the caller removes the arguments, so a function ignores extra ones.
        unsafe {
            let function = mem::transmute::<usize, Widest>(function);
            function(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, s, t, u, v, w, x, y, z)
        }
    }
}

impl Index<usize> for Arguments {
    type Output = usize;

    fn index(&self, index: usize) -> &usize {
        &self.words[index]
    }
}

impl IndexMut<usize> for Arguments {
    fn index_mut(&mut self, index: usize) -> &mut usize {
        &mut self.words[index]
    }
}
