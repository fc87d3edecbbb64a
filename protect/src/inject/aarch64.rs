//! All that is specific to aarch64.

use std::ffi::{CStr, c_int};
use std::ops::Range;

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

/// The addresses that the code at `start` loads or takes, each with that of its instruction.
///
/// It follows `adrp` into `add` and `ldr`, in a straight line, so it may miss some.
pub(super) fn references(code: &[u8], start: usize) -> impl Iterator<Item = (usize, usize)> {
    let mut registers = [None::<usize>; 32];
    let decode = move |(index, bytes): (usize, &[u8; 4])| {
        let address = start + 4 * index;
        let word = u32::from_le_bytes(*bytes) as usize;
        let result = word & 31;
        let base = registers[word >> 5 & 31];
        let offset = word >> 10 & 0xfff;
        let target = if word & 0x9f00_0000 == 0x9000_0000 {
            let pages = (word >> 5 & 0x7ffff) << 2 | word >> 29 & 3;
            let distance = (pages << 43) as isize >> 31;
            registers[result] = Some((address & !0xfff).wrapping_add_signed(distance));
            None
        } else if word & 0xffc0_0000 == 0x9100_0000 {
            registers[result] = base.map(|base| base.wrapping_add(offset));
            registers[result]
        } else if word & 0xffc0_0000 == 0xf940_0000 {
            registers[result] = None;
            base.map(|base| base.wrapping_add(8 * offset))
        } else {
            registers[changed_registers(word)].fill(None);
            None
        };
        target.map(|target| (address, target))
    };
    code.as_chunks().0.iter().enumerate().filter_map(decode)
}

/// The registers that may hold something else when the instruction after this one runs.
fn changed_registers(word: usize) -> Range<usize> {
    let is = |mask, bits| word & mask == bits;
    let is_call = is(0xfc00_0000, 0x9400_0000) || is(0xffff_fc1f, 0xd63f_0000);
    let is_jump = is(0xfc00_0000, 0x1400_0000) || is(0xfe00_0000, 0xd600_0000);
    let is_arithmetic = is(0x1c00_0000, 0x1000_0000) || is(0x0e00_0000, 0x0a00_0000);
    let is_load = is(0x0e40_0000, 0x0840_0000);
    let result = word & 31;
    if is_call {
        0..19
    } else if is_jump {
        0..32
    } else if is_arithmetic || is_load {
        result..result + 1
    } else {
        0..0
    }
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
pub use with_return_address;

#[test]
fn page_is_forgotten_once_its_register_may_have_changed() {
    let (adrp, ldr) = (0xb000_0000, 0xf940_0c00);
    let found = |between: u32| {
        Vec::from_iter(references([adrp, between, ldr].map(u32::to_le_bytes).as_flattened(), 0))
    };
    let [nop, bl, blr, b, ret] = [0xd503_201f, 0x9400_0001, 0xd63f_0020, 0x1400_0002, 0xd65f_03c0];
    let [mov, ldp] = [0xaa13_03e0, 0xa940_07e0];
    assert_eq!(found(nop), [(8, 0x1018)]);
    for instruction in [bl, blr, b, ret, mov, ldp] {
        assert_eq!(found(instruction), [], "{instruction:x}");
    }
}

#[test]
fn landing_pads_are_found_behind_another_property() {
    let note = |features| [4, 32, 5, 0x55_4e47, 0xb000_8000, 4, 1, 0, 0xc000_0000, 4, features, 0];
    assert!(has_landing_pads(&note(0b11)));
    assert!(!has_landing_pads(&note(0b10)) && !has_landing_pads(&note(1)[..7]));
    assert!(!has_landing_pads(&[]));
}
