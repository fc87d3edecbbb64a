//! Walks the current thread's stack, without allocating.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::{mem, ptr};

use super::frame::{FRAME_POINTER, Registers, return_place, unsigned};
use crate::ledger::FRAMES;

const WORD: usize = size_of::<usize>();
const LARGEST_FRAME: usize = 1 << 20;
const CARRY_ON: c_int = 0;
const END_OF_STACK: c_int = 5;

unsafe extern "C" {
    fn _Unwind_Backtrace(
        step: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIPInfo(context: *mut c_void, interrupted: *mut c_int) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
    fn _Unwind_GetGR(context: *mut c_void, register: c_int) -> usize;
    fn _Unwind_FindEnclosingFunction(address: usize) -> usize;
}

/// The probe has an unwinder of its own, which fills in a table at its first use. It needs that table
/// also when the program's unwinder takes an exception through the probe's frames.
pub fn prepare_unwinder() {
    extern "C" fn stop(_: *mut c_void, _: *mut c_void) -> c_int {
        END_OF_STACK
    }
    // SAFETY: `stop` ignores its arguments.
    unsafe { _Unwind_Backtrace(stop, ptr::null_mut()) };
}

/// Whether a signal handler is among the current thread's innermost frames.
pub fn is_in_signal_handler() -> bool {
    !Trace::take(|frame| frame.interrupted).returns().is_empty()
}

/// Whether any of the current thread's frames is in `code`.
pub fn is_called_from(code: &Range<usize>) -> bool {
    !Trace::take(|frame| code.contains(&frame.address)).returns().is_empty()
}

/// A return address, and the place on the stack that holds it.
#[derive(Clone, Copy, Default)]
pub struct Return {
    place: Option<usize>,
    /// The stack pointer of the frame that it returns to.
    pub stack: usize,
    pub address: usize,
    /// Whether a signal interrupted this frame: the address is then the instruction itself.
    pub interrupted: bool,
}

impl Return {
    /// How to see later that a stack has this frame, if that can be seen.
    pub fn mark(&self) -> Option<Mark> {
        Some(Mark { place: self.place.filter(|_| !self.interrupted)?, address: self.address })
    }
}

/// The part of a [`Return`] that is compared at each call.
pub struct Mark {
    place: usize,
    address: usize,
}

impl Mark {
    /// # Safety
    ///
    /// The frames inside this one must be in place on the current stack.
    #[inline]
    pub unsafe fn is_in_place(&self) -> bool {
        // SAFETY: those frames fix where this one's return address lies.
        unsigned(unsafe { ptr::read_volatile(self.place as *const usize) }) == self.address
    }
}

pub struct Trace {
    returns: [Return; FRAMES],
    len: usize,
}

impl Trace {
    /// The current stack, from the first frame that `is_first` accepts.
    pub fn take(is_first: impl Fn(&Return) -> bool) -> Self {
        type Visit<'a> = &'a mut dyn FnMut(usize, bool, Registers) -> bool;
        extern "C" fn step(context: *mut c_void, visit: *mut c_void) -> c_int {
            let mut interrupted = 0;
            // SAFETY: the unwinder passes its own context, and the pointer given to it below.
            let wants_more = unsafe {
                let address = _Unwind_GetIPInfo(context, &mut interrupted);
                let registers = || Registers {
                    stack: _Unwind_GetCFA(context),
                    frame_pointer: _Unwind_GetGR(context, FRAME_POINTER),
                };
                address != 0 && (*visit.cast::<Visit>())(address, interrupted != 0, registers())
            };
            if wants_more { CARRY_ON } else { END_OF_STACK }
        }

        let mut trace = Self { returns: [Return::default(); FRAMES], len: 0 };
        let mut callee = Registers::default();
        let mut visit: Visit = &mut |address, interrupted, caller| {
            let place = return_place(caller, mem::replace(&mut callee, caller));
            let frame = Return { place, stack: caller.stack, address, interrupted };
            if trace.len > 0 || is_first(&frame) {
                trace.push(frame);
            }
            trace.len < FRAMES
        };
        // SAFETY: `visit` outlives the walk, and has the type that `step` expects.
        unsafe { _Unwind_Backtrace(step, (&raw mut visit).cast()) };
        trace.follow_frame_pointers(callee.frame_pointer);
        trace
    }

    /// The unwinder stops in code without tables, such as Halide's, which keeps frame pointers.
    fn follow_frame_pointers(&mut self, mut pointer: usize) {
        while let Some(last) = self.returns().last().filter(|_| self.len < FRAMES)
            // SAFETY: the address is only looked up.
            && unsafe { _Unwind_FindEnclosingFunction(last.address) } == 0
            && pointer.wrapping_sub(last.stack) < LARGEST_FRAME
            && pointer.is_multiple_of(WORD)
            && let Some([outer, address]) = read_if_mapped(pointer)
        {
            let (place, stack) = (Some(pointer + WORD), pointer + 2 * WORD);
            self.push(Return { place, stack, address: unsigned(address), interrupted: false });
            pointer = outer;
        }
    }

    fn push(&mut self, frame: Return) {
        self.returns[self.len] = frame;
        self.len += 1;
    }

    pub fn returns(&self) -> &[Return] {
        &self.returns[..self.len]
    }
}

/// A frame record, whose second word is a return address and so not zero.
fn read_if_mapped(address: usize) -> Option<[usize; 2]> {
    let mut words = [0; 2];
    let local = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(&words) };
    let remote = libc::iovec { iov_base: address as *mut c_void, ..local };
    // SAFETY: the kernel checks the source, and writes only `words`.
    let read = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
    (read == local.iov_len as isize && words[1] != 0).then_some(words)
}
