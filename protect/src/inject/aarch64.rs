//! The entry points that stand in for driver functions, and all else that is specific to aarch64.

use std::arch::naked_asm;
use std::ffi::{CStr, c_int};

use super::arguments::{COUNT, Caller, handle};

pub(super) const THUNK_BYTES: usize = 12;
/// The relocations that store a symbol's address: `R_AARCH64_ABS64`, `GLOB_DAT` and `JUMP_SLOT`.
pub(super) const ADDRESS_RELOCATIONS: [u32; 3] = [257, 1025, 1026];
/// A function of libc that nothing uses. Here all its indirect ones are in the use of allocators.
pub(super) const RARE_FUNCTION: &CStr = c"memfrob";

/// The protection of an image's code, given the note that lists its properties. The dynamic linker
/// has branch targets checked if both the image and the processor are made for that.
pub(super) fn code_protection(properties: &[u32]) -> c_int {
    const HWCAP2_BTI: u64 = 1 << 17;
    const PROT_BTI: c_int = 0x10;
    // SAFETY: the call has no precondition.
    let can_check = unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_BTI != 0;
    libc::PROT_EXEC | if can_check && has_landing_pads(properties) { PROT_BTI } else { 0 }
}

/// After a header of four words, each property is a type, a size, and data padded to eight bytes.
fn has_landing_pads(note: &[u32]) -> bool {
    const FEATURES: u32 = 0xc000_0000;
    const BTI: u32 = 1;
    let mut rest = note.get(4..).unwrap_or_default();
    while let [kind, size, data @ ..] = rest {
        if *kind == FEATURES {
            return data.first().is_some_and(|features| features & BTI != 0);
        }
        rest = data.get(2 * size.div_ceil(8) as usize..).unwrap_or_default();
    }
    false
}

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

/// Defines `$name`, which jumps to `$body` with its return address as one more argument.
#[doc(hidden)]
#[macro_export]
macro_rules! with_return_address {
    ($abi:literal fn $name:ident($($type:ty),*) -> $result:ty, $register:literal => $body:path) => {
        #[unsafe(naked)]
        unsafe extern $abi fn $name($(_: $type),*) -> $result {
            std::arch::naked_asm!("bti c", concat!("mov ", $register, ", x30"), "b {}", sym $body)
        }
    };
    ($abi:literal fn $name:ident($a:ty) -> $result:ty => $body:path) => {
        $crate::with_return_address!($abi fn $name($a) -> $result, "x1" => $body);
    };
    ($abi:literal fn $name:ident($a:ty, $b:ty, $c:ty) -> $result:ty => $body:path) => {
        $crate::with_return_address!($abi fn $name($a, $b, $c) -> $result, "x3" => $body);
    };
    ($abi:literal fn $name:ident($a:ty, $b:ty, $c:ty, $d:ty) -> $result:ty => $body:path) => {
        $crate::with_return_address!($abi fn $name($a, $b, $c, $d) -> $result, "x4" => $body);
    };
}

#[test]
fn landing_pads_are_found_behind_another_property() {
    let note = |features| [4, 32, 5, 0x55_4e47, 0xb000_8000, 4, 1, 0, 0xc000_0000, 4, features, 0];
    assert!(has_landing_pads(&note(0b11)));
    assert!(!has_landing_pads(&note(0b10)) && !has_landing_pads(&note(1)[..7]));
    assert!(!has_landing_pads(&[]));
}
