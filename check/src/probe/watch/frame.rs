//! What a stack frame looks like on each architecture.

pub use self::arch::{FRAME_POINTER, return_place, unsigned};

/// Two registers of a frame, while it is in a call.
#[derive(Clone, Copy, Default)]
pub struct Registers {
    pub stack: usize,
    pub frame_pointer: usize,
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use super::Registers;

    /// DWARF's number for `rbp`.
    pub const FRAME_POINTER: i32 = 6;

    /// Where the address lies at which `_callee` returns to `caller`.
    pub fn return_place(caller: Registers, _callee: Registers) -> Option<usize> {
        caller.stack.checked_sub(size_of::<usize>())
    }

    pub fn unsigned(return_address: usize) -> usize {
        return_address
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use super::Registers;

    /// DWARF's number for `x29`.
    pub const FRAME_POINTER: i32 = 29;

    /// Where the address lies at which `callee` returns to `caller`. A callee saves it anywhere in
    /// its frame, so the place is known only if its frame pointer shows it.
    pub fn return_place(caller: Registers, callee: Registers) -> Option<usize> {
        let place = callee.frame_pointer.checked_add(size_of::<usize>())?;
        let is_in_frame = callee.frame_pointer >= callee.stack && place < caller.stack;
        (is_in_frame && place.is_multiple_of(size_of::<usize>())).then_some(place)
    }

    /// Removes the signature that a saved return address has under pointer authentication.
    pub fn unsigned(mut return_address: usize) -> usize {
        // SAFETY: the instruction changes only that register, and does nothing on older processors.
        unsafe {
            std::arch::asm!("xpaclri", inout("x30") return_address, options(nomem, nostack, preserves_flags))
        };
        return_address
    }
}
