//! The thunks on aarch64.

use std::arch::naked_asm;

use super::arguments::{COUNT, enter};

pub(super) const THUNK_BYTES: usize = 12;

/// Each thunk puts its number in `x9`, which carries no argument. The part that they share builds a
/// frame record on the stack, and an `Arguments` above it.
#[unsafe(naked)]
pub(super) extern "C" fn thunks() {
    naked_asm!(
        ".cfi_startproc",
        ".set .Lnumber, 0",
        ".rept {count}",
        "bti c",
        "mov x9, #.Lnumber",
        "b 2f",
        ".set .Lnumber, .Lnumber + 1",
        ".endr",
        "2:",
        "mov x10, sp",
        "stp x29, x30, [sp, #-224]!",
        ".cfi_def_cfa_offset 224",
        ".cfi_offset x29, -224",
        ".cfi_offset x30, -216",
        "mov x29, sp",
        "stp x0, x1, [sp, #16]",
        "stp x2, x3, [sp, #32]",
        "stp x4, x5, [sp, #48]",
        "stp x6, x7, [sp, #64]",
        "stp xzr, xzr, [sp, #80]",
        "stp xzr, xzr, [sp, #96]",
        "stp xzr, xzr, [sp, #112]",
        "stp xzr, xzr, [sp, #128]",
        "stp d0, d1, [sp, #144]",
        "stp d2, d3, [sp, #160]",
        "stp d4, d5, [sp, #176]",
        "stp d6, d7, [sp, #192]",
        "stp x10, x30, [sp, #208]",
        "mov x0, x9",
        "add x1, sp, #16",
        "bl {enter}",
        "ldp x29, x30, [sp], #224",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        count = const COUNT,
        enter = sym enter,
    )
}
