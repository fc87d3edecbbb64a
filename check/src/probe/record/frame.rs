//! What a stack frame and an interrupted system call look like on each architecture.

pub use self::arch::{
    FRAME_POINTER, call_on_stack, fault_address, interrupted_futex, next_instruction, return_place,
    undo_call, unsigned,
};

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

    /// Calls `function` with the stack pointer at `top`. The unwinder finds its way back from there.
    ///
    /// # Safety
    ///
    /// `top` must be the aligned end of memory that nothing else uses.
    #[unsafe(naked)]
    pub unsafe extern "C" fn call_on_stack(
        argument: usize,
        function: extern "C" fn(usize),
        top: usize,
    ) {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "push rbp",
            ".cfi_def_cfa_offset 16",
            ".cfi_offset rbp, -16",
            "mov rbp, rsp",
            ".cfi_def_cfa_register rbp",
            "mov rsp, rdx",
            "call rsi",
            "leave",
            ".cfi_def_cfa rsp, 8",
            "ret",
            ".cfi_endproc",
        )
    }

    /// Where the address lies at which `_callee` returns to `caller`.
    pub fn return_place(caller: Registers, _callee: Registers) -> Option<usize> {
        caller.stack.checked_sub(size_of::<usize>())
    }

    pub fn unsigned(return_address: usize) -> usize {
        return_address
    }

    pub fn next_instruction(context: &libc::ucontext_t) -> usize {
        context.uc_mcontext.gregs[libc::REG_RIP as usize] as usize
    }

    /// The address that the thread's last fault was for.
    pub fn fault_address(context: &libc::ucontext_t) -> usize {
        context.uc_mcontext.gregs[libc::REG_CR2 as usize] as usize
    }

    /// Puts the registers as they were in the call that led to the next instruction.
    ///
    /// # Safety
    ///
    /// `context` must be what the kernel gave the current signal handler.
    pub unsafe fn undo_call(context: &mut libc::ucontext_t) {
        let registers = &mut context.uc_mcontext.gregs;
        let stack = registers[libc::REG_RSP as usize];
        // SAFETY: the kernel has put the handler's frame below this, or the call its return address here.
        registers[libc::REG_RIP as usize] = unsafe { *(stack as *const i64) }.wrapping_sub(1);
        registers[libc::REG_RSP as usize] = stack + 8;
    }

    /// The first arguments of the `futex` call that the kernel will start again when the signal
    /// handler returns, if there is one.
    ///
    /// # Safety
    ///
    /// `context` must be what the kernel gave that handler.
    pub unsafe fn interrupted_futex(context: &libc::ucontext_t) -> Option<[usize; 3]> {
        const SYSCALL: [u8; 2] = [0x0f, 0x05];
        let register = |index: i32| context.uc_mcontext.gregs[index as usize] as usize;
        let next = next_instruction(context) as *const u8;
        // SAFETY: the thread was about to run this instruction. One that starts so has a second byte.
        let is_call = || unsafe { *next == SYSCALL[0] && *next.add(1) == SYSCALL[1] };
        (register(libc::REG_RAX) == libc::SYS_futex as usize && is_call())
            .then(|| [libc::REG_RDI, libc::REG_RSI, libc::REG_RDX].map(register))
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use super::Registers;

    /// DWARF's number for `x29`.
    pub const FRAME_POINTER: i32 = 29;

    /// As on x86-64.
    ///
    /// # Safety
    ///
    /// `top` must be the aligned end of memory that nothing else uses.
    #[unsafe(naked)]
    pub unsafe extern "C" fn call_on_stack(
        argument: usize,
        function: extern "C" fn(usize),
        top: usize,
    ) {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "stp x29, x30, [sp, #-16]!",
            "mov x29, sp",
            ".cfi_def_cfa x29, 16",
            ".cfi_offset x29, -16",
            ".cfi_offset x30, -8",
            "mov sp, x2",
            "blr x1",
            "mov sp, x29",
            "ldp x29, x30, [sp], #16",
            ".cfi_def_cfa sp, 0",
            "ret",
            ".cfi_endproc",
        )
    }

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

    pub fn next_instruction(context: &libc::ucontext_t) -> usize {
        context.uc_mcontext.pc as usize
    }

    pub fn fault_address(context: &libc::ucontext_t) -> usize {
        context.uc_mcontext.fault_address as usize
    }

    /// As on x86-64.
    ///
    /// # Safety
    ///
    /// `context` must be what the kernel gave the current signal handler.
    pub unsafe fn undo_call(context: &mut libc::ucontext_t) {
        context.uc_mcontext.pc =
            unsigned(context.uc_mcontext.regs[30] as usize).wrapping_sub(4) as u64;
    }

    /// As on x86-64.
    ///
    /// # Safety
    ///
    /// `context` must be what the kernel gave the current signal handler.
    pub unsafe fn interrupted_futex(context: &libc::ucontext_t) -> Option<[usize; 3]> {
        const SVC: u32 = 0xd400_0001;
        let registers = &context.uc_mcontext.regs;
        // SAFETY: the thread was about to run this instruction.
        let is_call = || unsafe { *(context.uc_mcontext.pc as *const u32) } == SVC;
        (registers[8] == libc::SYS_futex as u64 && is_call())
            .then(|| [0, 1, 2].map(|index| registers[index] as usize))
    }
}
