//! Writes down where a signal found the current thread. Nothing here takes a lock of the probe's or
//! allocates, since the thread may have been anywhere.

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use lastcall_protect::inject::thread_id;
use memmap2::MmapMut;

use super::mapped::is_mapped;
use super::{frame, origin, process, python, stack};
use crate::ledger::{Ledger, SNAPSHOT_SIGNALS, Snapshot, Wait, request_snapshot};

/// Runs `work` on a stack of its own, unless there is no memory for one. A signal handler may have
/// only a few KiB, as Rust's and Python's have after a stack overflow.
pub fn on_own_stack(mut work: impl FnMut()) {
    const BYTES: usize = 512 << 10;
    extern "C" fn run(work: usize) {
        // SAFETY: this is the address that was taken below.
        unsafe { (*(work as *mut &mut dyn FnMut()))() };
    }
    let mut work: &mut dyn FnMut() = &mut work;
    if let Ok(mut stack) = MmapMut::map_anon(BYTES) {
        // SAFETY: the mapping is new, and outlasts the call.
        unsafe {
            frame::call_on_stack(&raw mut work as usize, run, stack.as_mut_ptr() as usize + BYTES)
        };
    }
}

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
        // Data may have been mapped where the code was.
        let is_no_code =
            |&next: &usize| next == frame::fault_address(&*context) || !is_mapped(next);
        let Some(target) = context.as_ref().map(frame::next_instruction).filter(is_no_code) else {
            return capture();
        };
        snapshot.bad_jump.store((target as u64).saturating_add(1), Relaxed);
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

/// A GPU library that is shutting down can crash on one thread because another is at work in it. So a
/// crash then has the other threads say where they are. The exiting thread is at work in none.
pub fn ask_others_if_gpu_has_ended(ledger: &Ledger) {
    const LONGEST_WAIT: Duration = Duration::from_millis(200);
    if ledger.gpu_libraries.rows().is_empty() {
        return;
    }
    let mut asked = 0;
    each_thread(|thread| {
        let is_other = thread != thread_id() && thread != process::exiting_thread();
        asked += usize::from(
            is_other && request_snapshot(std::process::id(), thread, SNAPSHOT_SIGNALS[0]),
        );
    });
    let answers =
        || ledger.snapshots.rows().iter().filter(|it| it.is_complete.load(Acquire) != 0).count();
    let start = Instant::now();
    while answers() < asked && start.elapsed() < LONGEST_WAIT {
        std::thread::sleep(LONGEST_WAIT / 100);
    }
}

/// `readdir` would allocate.
fn each_thread(mut visit: impl FnMut(u32)) -> Option<()> {
    /// Where a `linux_dirent64` has its length, and its name.
    const LENGTH: usize = 16;
    const NAME: usize = 19;
    let folder = File::open("/proc/self/task").ok()?;
    let mut buffer = [0u8; 512];
    loop {
        // SAFETY: the call writes no more than the buffer's length.
        let filled = unsafe {
            libc::syscall(
                libc::SYS_getdents64,
                folder.as_raw_fd(),
                buffer.as_mut_ptr(),
                buffer.len(),
            )
        };
        let mut entries = buffer.get(..usize::try_from(filled).ok().filter(|&it| it > 0)?)?;
        while let Some(&[low, high]) = entries.get(LENGTH..LENGTH + 2) {
            let (entry, rest) = entries.split_at_checked(u16::from_ne_bytes([low, high]).into())?;
            let name = CStr::from_bytes_until_nul(entry.get(NAME..)?).ok()?;
            name.to_str().ok()?.parse().into_iter().for_each(&mut visit);
            entries = rest;
        }
    }
}
