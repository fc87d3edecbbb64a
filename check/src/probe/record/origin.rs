//! Captures what a native stack does not say of a call: its Python frames, its test, and the static
//! whose destructor makes it. Each distinct combination is stored in the ledger once.

use std::cell::Cell;
use std::ffi::CStr;
use std::hash::{Hash, Hasher};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::fingerprint::{Fingerprint, QuickMap};
use super::python::{self, Frames};
use super::stack;
use super::texts::Texts;
use crate::ledger::{Ledger, PYTHON_FRAMES, PythonFrame};
use crate::probe::lock::lock;

/// pytest keeps the name of the running test there.
pub const TEST_VARIABLE: &CStr = c"PYTEST_CURRENT_TEST";

/// A copy of that variable, since reading the environment is unsafe beside a thread that changes it.
static TEST: Mutex<Vec<u8>> = Mutex::new(Vec::new());
/// The hash of the test's name, or zero.
static TEST_HASH: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static RUNNING: Cell<Option<ExitHandler>> = const { Cell::new(None) };
}

/// A function that was given to `atexit`, or the destructor of a static.
#[derive(Clone, Copy)]
pub struct ExitHandler {
    pub function: usize,
    pub argument: usize,
    /// An address in the library that it belongs to, or zero in an executable of fixed position.
    pub image: usize,
    /// The return address of the call that registered it.
    pub caller: usize,
    /// The name of the GPU software that it is part of, such as `CUDA`.
    pub vendor: Option<&'static str>,
}

/// Notes which exit handler the current thread is in, and returns the one that it was in before.
pub fn set_running_handler(handler: Option<ExitHandler>) -> Option<ExitHandler> {
    RUNNING.replace(handler)
}

pub fn set_test(name: &[u8]) {
    // The lock may have been held when this process was forked.
    for _ in 0..100 {
        if let Ok(mut test) = TEST.try_lock() {
            *test = name.strip_suffix(b" (call)").unwrap_or(name).into();
            let mut hasher = std::hash::DefaultHasher::new();
            test.hash(&mut hasher);
            TEST_HASH.store(if name.is_empty() { 0 } else { hasher.finish() | 1 }, Relaxed);
            return;
        }
        std::thread::yield_now();
    }
}

/// The ledger's rows, by fingerprint.
#[derive(Default)]
pub struct Origins(Mutex<QuickMap<u64, u32>>);

impl Origins {
    /// The ledger's row for the origin of the current thread's call, or zero if there is nothing to say.
    pub fn capture(&self, ledger: &Ledger, texts: &Texts) -> u32 {
        python::with_frames(|frames| {
            let mut fingerprint = Fingerprint::default();
            fingerprint.write_u64(TEST_HASH.load(Relaxed));
            if let Some(handler) = RUNNING.get() {
                [handler.function, handler.argument, handler.caller].hash(&mut fingerprint);
            }
            frames.clone().take(PYTHON_FRAMES).for_each(|frame| frame.hash(&mut fingerprint));
            let key = fingerprint.finish();
            if key == 0 {
                return 0;
            }
            if let Some(&row) = lock(&self.0).get(&key) {
                return row;
            }
            let row = store(ledger, frames, |text| texts.row(text));
            if row != 0 {
                lock(&self.0).insert(key, row);
            }
            row
        })
    }
}

/// Adds the current thread's origin to the ledger. Only `add_text` may allocate.
#[cold]
pub(super) fn store(
    ledger: &Ledger,
    frames: Frames,
    add_text: impl Fn(&mut dyn Iterator<Item = u8>) -> u32,
) -> u32 {
    let Some((number, row)) = ledger.add(&ledger.origins) else { return 0 };
    if let Some(handler) = RUNNING.get() {
        // A return address belongs to the line after the call.
        let addresses = [handler.function, handler.argument, handler.caller.saturating_sub(1)];
        for (cell, place) in row.handler.iter().zip(stack::locate(addresses, ledger)) {
            cell.store(place, Relaxed);
        }
    }
    if let Ok(test) = TEST.try_lock()
        && !test.is_empty()
    {
        row.test.store(add_text(&mut test.iter().copied()), Relaxed);
    }
    for (cell, frame) in row.python.iter().zip(frames) {
        ledger.has_python.store(1, Relaxed);
        let file = add_text(&mut frame.file());
        let function = add_text(&mut frame.function());
        cell.store(PythonFrame { file, function, line: frame.line() }.pack(), Relaxed);
    }
    number
}
