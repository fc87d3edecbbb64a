//! All that is specific to x86-64.

use std::ffi::{CStr, c_int};

/// The relocations that store a symbol's address: `R_X86_64_64`, `GLOB_DAT` and `JUMP_SLOT`.
pub(super) const ADDRESS_RELOCATIONS: [u32; 3] = [1, 6, 7];
/// One of libc's indirect functions, which neither allocators nor sanitizers have a use for.
pub(super) const RARE_FUNCTION: &CStr = c"wcsrchr";

/// The protection of an image's code, given the note that lists its properties.
pub(super) fn code_protection(_properties: &[u32]) -> c_int {
    libc::PROT_EXEC
}

/// The addresses that the code at `start` loads or takes, each with that of its instruction.
///
/// It finds `mov`, `lea`, `call` and `jmp` relative to the instruction pointer by their bytes alone,
/// so a few results are arbitrary.
pub(super) fn references(code: &[u8], start: usize) -> impl Iterator<Item = (usize, usize)> {
    let decode = move |(offset, bytes): (usize, &[u8])| {
        let &[operation, operands, a, b, c, d] = bytes else { return None };
        let is_relative = match operation {
            0x8b | 0x8d => operands & 0xc7 == 0x05,
            0xff => matches!(operands, 0x15 | 0x25),
            _ => false,
        };
        let distance = i32::from_le_bytes([a, b, c, d]) as isize;
        let end = start + offset + bytes.len();
        is_relative.then(|| (start + offset, end.wrapping_add_signed(distance)))
    };
    code.windows(6).enumerate().filter_map(decode)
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
pub use with_return_address;
