//! Writes down where a signal found the current thread. Nothing here takes a lock of the probe's or
//! allocates, since the thread may have been anywhere.

use std::sync::atomic::Ordering::{Relaxed, Release};

use lastcall_protect::inject::thread_id;

use super::mapped::is_mapped;
use super::{frame, origin, python, stack};
use crate::ledger::{Ledger, Snapshot, Wait};

/// Adds a snapshot of the current thread, and gives its row too.
pub fn begin(ledger: &Ledger) -> Option<(u32, &Snapshot)> {
    let (number, snapshot) = ledger.add(&ledger.snapshots)?;
    snapshot.thread.store(thread_id(), Relaxed);
    Some((number, snapshot))
}

/// Adds the native stack.
///
/// The unwinder reads the code that was interrupted, and faults if there is none, as after a call
/// through a null pointer or into a library that is gone. So it is then shown that call's caller.
///
/// # Safety
///
/// `context` must be null, or what the kernel gave the current signal handler.
pub unsafe fn add_stack(ledger: &Ledger, snapshot: &Snapshot, context: *mut libc::ucontext_t) {
    let capture = || snapshot.stack.store(stack::capture_interrupted(ledger), Relaxed);
    // SAFETY: the caller vouches for the context. The unwinder reads it through a pointer of its own.
    unsafe {
        if context.is_null() || is_mapped(frame::next_instruction(&*context)) {
            return capture();
        }
        let registers = (*context).uc_mcontext;
        frame::undo_call(&mut *context);
        if is_mapped(frame::next_instruction(&*context)) {
            capture();
        }
        (*context).uc_mcontext = registers;
    }
}

/// Notes whom the thread waits for, and returns whether it sleeps in a futex with no time limit.
///
/// # Safety
///
/// `context` must be what the kernel gave the current signal handler.
pub unsafe fn note_wait(snapshot: &Snapshot, context: &libc::ucontext_t) -> bool {
    /// What the first word of a `pthread_mutex_t` holds if a thread waits for it.
    const CONTENDED: u32 = 2;
    /// Where it keeps the id of its owner.
    const OWNER_WORD: usize = 2;
    // SAFETY: the caller vouches for the context.
    let Some([address, operation, expected]) = (unsafe { frame::interrupted_futex(context) })
    else {
        return false;
    };
    let is_plain_wait = operation as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT;
    let stays_in_page = address % 4096 < 4096 - OWNER_WORD * size_of::<u32>();
    let (wait, awaited) = if is_plain_wait && expected as u32 == CONTENDED && stays_in_page {
        // SAFETY: the kernel has just read a word of the same page.
        (Wait::Mutex, unsafe { (address as *const u32).add(OWNER_WORD).read_volatile() })
    } else if operation as i32 & libc::FUTEX_PRIVATE_FLAG == 0 {
        // `pthread_join` sleeps while a word holds the thread's id, which the kernel clears.
        (Wait::Join, expected as u32)
    } else {
        return true;
    };
    snapshot.wait.store(wait.code() + 1, Relaxed);
    snapshot.awaited.store(awaited, Relaxed);
    true
}

/// Adds what is known of Python, and returns whether the thread is waiting for Python's other threads.
///
/// A thread that was stopped inside the interpreter may have a frame that is half made. Reading it
/// can fault, so this comes last, and is only for a process that is about to die.
pub fn add_origin(ledger: &Ledger, snapshot: &Snapshot) -> bool {
    snapshot.is_python_ending.store(python::is_ending().into(), Relaxed);
    snapshot.is_ended_by_python.store(python::is_ending_thread().into(), Relaxed);
    // SAFETY: the process is about to die, and a fault here only takes it there sooner.
    let frames = unsafe { python::frames_at_death() };
    let row = origin::store(ledger, frames.clone(), |text| ledger.add_text(text));
    snapshot.origin.store(row, Relaxed);
    frames.last().is_some_and(|outermost| outermost.function().eq(*b"_shutdown"))
}

pub fn finish(snapshot: &Snapshot) {
    snapshot.is_complete.store(1, Release);
}
