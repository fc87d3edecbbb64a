//! The entry points that stand in for driver functions on x86-64.

use std::arch::naked_asm;

use super::arguments::{COUNT, Caller, handle};

pub(super) const THUNK_BYTES: usize = 16;

/// Each thunk passes its number and the stack pointer in two floating-point argument registers that
/// no driver function uses, and jumps: it leaves no frame to unwind.
#[unsafe(naked)]
pub(super) extern "C" fn thunks() {
    naked_asm!(
        ".set .Lnumber, 0",
        ".rept {count}",
        "endbr64",
        "mov r11d, offset .Lnumber",
        // A jump of fixed length, which the assembler may not shorten.
        ".byte 0xe9",
        ".long 2f - . - 4",
        "int3",
        ".set .Lnumber, .Lnumber + 1",
        ".endr",
        "2:",
        "movq xmm2, r11",
        "movq xmm3, rsp",
        "jmp {enter}",
        count = const COUNT,
        enter = sym enter,
    )
}

#[allow(clippy::too_many_arguments, reason = "one for each register")]
extern "C-unwind" fn enter(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    x: f64,
    y: f64,
    number: f64,
    stack: f64,
) -> usize {
    let stack = stack.to_bits() as usize;
    // SAFETY: the thunk's stack pointer is where the call has put its return address.
    let return_address = unsafe { *(stack as *const usize) };
    let caller = Caller { stack: stack + size_of::<usize>(), return_address };
    handle(number.to_bits() as u16, [a, b, c, d, e, f], [x, y], caller)
}
