//! The entry points that stand in for driver functions, and all else that is specific to x86-64.

use std::arch::naked_asm;
use std::ffi::{CStr, c_int};

use super::arguments::{COUNT, Caller, handle};

pub(super) const THUNK_BYTES: usize = 16;
/// The relocations that store a symbol's address: `R_X86_64_64`, `GLOB_DAT` and `JUMP_SLOT`.
pub(super) const ADDRESS_RELOCATIONS: [u32; 3] = [1, 6, 7];
/// One of libc's indirect functions, which neither allocators nor sanitizers have a use for.
pub(super) const RARE_FUNCTION: &CStr = c"wcsrchr";

/// The protection of an image's code, given the note that lists its properties.
pub(super) fn code_protection(_properties: &[u32]) -> c_int {
    libc::PROT_EXEC
}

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

/// Defines `$name`, which jumps to `$body` with its return address as one more argument.
#[doc(hidden)]
#[macro_export]
macro_rules! with_return_address {
    ($abi:literal fn $name:ident($($type:ty),*) -> $result:ty, $register:literal => $body:path) => {
        #[unsafe(naked)]
        unsafe extern $abi fn $name($(_: $type),*) -> $result {
            std::arch::naked_asm!("endbr64", concat!("mov ", $register, ", [rsp]"), "jmp {}", sym $body)
        }
    };
    ($abi:literal fn $name:ident($a:ty) -> $result:ty => $body:path) => {
        $crate::with_return_address!($abi fn $name($a) -> $result, "rsi" => $body);
    };
    ($abi:literal fn $name:ident($a:ty, $b:ty, $c:ty) -> $result:ty => $body:path) => {
        $crate::with_return_address!($abi fn $name($a, $b, $c) -> $result, "rcx" => $body);
    };
    ($abi:literal fn $name:ident($a:ty, $b:ty, $c:ty, $d:ty) -> $result:ty => $body:path) => {
        $crate::with_return_address!($abi fn $name($a, $b, $c, $d) -> $result, "r8" => $body);
    };
}
