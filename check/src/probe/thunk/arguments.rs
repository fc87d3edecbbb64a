//! The arguments of a call that a thunk has caught.
//!
//! A thunk knows no types. It hands on the argument registers, and as many words of the stack as
//! its function is known to take.

use std::mem;
use std::ops::{Index, IndexMut};
use std::sync::OnceLock;

/// How many functions can be redirected.
pub const COUNT: usize = 4096;
/// The most words of arguments that can be handed on. A wider function must not get a thunk.
pub const MOST_WORDS: usize = 16;
/// How many words of arguments go in registers.
pub(super) const REGISTERS: usize = if cfg!(target_arch = "aarch64") { 8 } else { 6 };

/// Is given each call, with the number of its thunk, and returns the result.
pub(crate) type Handler = fn(u16, &mut Arguments) -> usize;

static HANDLER: OnceLock<Handler> = OnceLock::new();

/// Must be called before any thunk is handed out.
pub(crate) fn set_handler(handler: Handler) {
    HANDLER.get_or_init(|| handler);
}

/// Where a call came from.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Caller {
    /// Its stack pointer, which is also where the arguments on the stack begin.
    pub stack: usize,
    pub return_address: usize,
}

/// The arguments of a call.
pub struct Arguments {
    /// The upper half of an argument of 32 bits is arbitrary.
    words: [usize; MOST_WORDS],
    floats: [f64; 2],
    pub caller: Caller,
}

/// Hands the call that thunk `number` has caught to the handler.
#[inline(always)]
pub(super) fn handle(
    number: u16,
    registers: [usize; REGISTERS],
    floats: [f64; 2],
    caller: Caller,
) -> usize {
    let handler = HANDLER.get().expect("a thunk is handed out only once there is a handler");
    handler(number, &mut Arguments { floats, caller, ..Arguments::new(&registers) })
}

impl Arguments {
    #[inline]
    pub(crate) fn new(given: &[usize]) -> Self {
        let mut words = [0; MOST_WORDS];
        words[..given.len()].copy_from_slice(given);
        Self { words, floats: [0.0; 2], caller: Caller::default() }
    }

    /// Adds the arguments that are on the stack. What lies beyond them may not be mapped.
    ///
    /// # Safety
    ///
    /// These must be a thunk's arguments, and its function take `width` words.
    #[inline]
    pub(crate) unsafe fn read_stack(&mut self, width: usize) {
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
    #[inline]
    pub(crate) unsafe fn pass_to(&self, function: usize) -> usize {
        type W = usize;
        #[rustfmt::skip]
        type Widest = unsafe extern "C-unwind" fn(W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, f64, f64) -> W;
        let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p] = self.words;
        let [x, y] = self.floats;
        // SAFETY: in both ABIs the caller removes the arguments, so a function ignores extra ones.
        unsafe {
            let function = mem::transmute::<usize, Widest>(function);
            function(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, x, y)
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
