//! The thunks on x86-64.

use std::arch::naked_asm;

use super::arguments::{COUNT, enter};

pub(super) const THUNK_BYTES: usize = 16;

/// Each thunk puts its number in `r11`, which carries no argument. The part that they share builds
/// an `Arguments` on the stack.
#[unsafe(naked)]
pub(super) extern "C" fn thunks() {
    naked_asm!(
        ".cfi_startproc",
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
        "sub rsp, 216",
        ".cfi_adjust_cfa_offset 216",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "mov [rsp + 16], rdx",
        "mov [rsp + 24], rcx",
        "mov [rsp + 32], r8",
        "mov [rsp + 40], r9",
        "xorps xmm8, xmm8",
        ".irp offset, 48, 64, 80, 96, 112",
        "movaps [rsp + \\offset], xmm8",
        ".endr",
        ".irp index, 0, 1, 2, 3, 4, 5, 6, 7",
        "movq qword ptr [rsp + 128 + 8 * \\index], xmm\\index",
        ".endr",
        "lea rax, [rsp + 224]",
        "mov [rsp + 192], rax",
        "mov rax, [rsp + 216]",
        "mov [rsp + 200], rax",
        "mov edi, r11d",
        "mov rsi, rsp",
        "call {enter}",
        "add rsp, 216",
        ".cfi_adjust_cfa_offset -216",
        "ret",
        ".cfi_endproc",
        count = const COUNT,
        enter = sym enter,
    )
}
