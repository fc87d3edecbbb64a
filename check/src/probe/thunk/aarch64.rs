//! The entry points that stand in for driver functions on aarch64.

use std::arch::naked_asm;

use super::arguments::{COUNT, Caller, handle};

pub(super) const THUNK_BYTES: usize = 12;

/// Each thunk passes its number, the stack pointer and the return address in floating-point argument
/// registers that no driver function uses, and jumps: it leaves no frame to unwind.
#[unsafe(naked)]
pub(super) extern "C" fn thunks() {
    naked_asm!(
        ".set .Lnumber, 0",
        ".rept {count}",
        "bti c",
        "mov x9, #.Lnumber",
        "b 2f",
        ".set .Lnumber, .Lnumber + 1",
        ".endr",
        "2:",
        "fmov d2, x9",
        "mov x9, sp",
        "fmov d3, x9",
        "fmov d4, x30",
        "b {enter}",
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
    g: usize,
    h: usize,
    x: f64,
    y: f64,
    number: f64,
    stack: f64,
    return_address: f64,
) -> usize {
    let [stack, return_address] = [stack, return_address].map(|word| word.to_bits() as usize);
    let caller = Caller { stack, return_address };
    handle(number.to_bits() as u16, [a, b, c, d, e, f, g, h], [x, y], caller)
}
