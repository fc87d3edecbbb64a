//! Captures what a native stack does not say of a call: its Python frames, its test, and the static
//! whose destructor makes it. Each distinct combination is stored in the ledger once.

use std::collections::HashMap;
use std::ffi::CStr;
use std::hash::{Hash, Hasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock, RwLock};

use crate::probe::exit::language::python::is_watched;
use crate::probe::exit::observer::ExitHandler;
use lastcall_protect::inject::{lock, thread_id};

use super::fingerprint::{Fingerprint, QuickMap};
use super::python::Interpreter;
use super::{handlers, stack};
use crate::ledger::{Ledger, PYTHON_FRAMES, PythonFrame};

/// pytest keeps the name of the running test there.
pub const TEST_VARIABLE: &CStr = c"PYTEST_CURRENT_TEST";

/// A copy of that variable, since reading the environment is unsafe beside a thread that changes it.
static TEST: Mutex<Vec<u8>> = Mutex::new(Vec::new());
/// The hash of the test's name, or zero.
static TEST_HASH: AtomicU64 = AtomicU64::new(0);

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

#[derive(Default)]
pub struct Origins {
    python: OnceLock<Option<Interpreter>>,
    /// The thread that is ending Python, which frees all other threads' frames. They are read only
    /// under this lock.
    python_ender: RwLock<Option<u32>>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// By fingerprint.
    rows: QuickMap<u64, u32>,
    texts: HashMap<Vec<u8>, u32>,
}

impl Origins {
    pub fn python_ends(&self) {
        if let Ok(mut ender) = self.python_ender.write() {
            *ender = Some(thread_id());
        }
    }

    /// The ledger's row for the origin of the current thread's call, or zero if there is nothing to say.
    pub fn capture(&self, ledger: &Ledger) -> u32 {
        let ender = is_watched().then(|| self.python_ender.try_read().ok()).flatten();
        let may_read = ender.as_deref().is_some_and(|it| it.is_none_or(|id| id == thread_id()));
        let python =
            may_read.then(|| self.python.get_or_init(Interpreter::find).as_ref()).flatten();
        // SAFETY: Python's end waits for the lock that `ender` holds, or runs on this thread.
        let frames =
            || python.into_iter().flat_map(|it| unsafe { it.frames() }).take(PYTHON_FRAMES);
        let handler = handlers::running();

        let mut fingerprint = Fingerprint::default();
        fingerprint.write_u64(TEST_HASH.load(Relaxed));
        fingerprint.write_usize(handler.map_or(0, |it| std::ptr::from_ref(it).addr()));
        frames().for_each(|frame| frame.hash(&mut fingerprint));
        if fingerprint.finish() == 0 {
            return 0;
        }
        if let Some(&row) = lock(&self.known).rows.get(&fingerprint.finish()) {
            return row;
        }

        ledger.has_python.fetch_or(is_watched().into(), Relaxed);
        let places = handler.map_or([0; 3], |handler| locate_handler(handler, ledger));
        let Some((number, row)) = ledger.add(&ledger.origins) else { return 0 };
        row.handler.iter().zip(places).for_each(|(cell, place)| cell.store(place, Relaxed));
        let mut known = lock(&self.known);
        if let Ok(test) = TEST.try_lock() {
            row.test.store(known.text(ledger, &test), Relaxed);
        }
        for (cell, frame) in row.python.iter().zip(frames()) {
            // SAFETY: as above.
            let described = python.map(|python| unsafe { python.describe(&frame) });
            let (file, function, line) = described.unwrap_or_default();
            let file = known.text(ledger, file.as_bytes());
            let function = known.text(ledger, function.as_bytes());
            cell.store(PythonFrame { file, function, line }.pack(), Relaxed);
        }
        known.rows.insert(fingerprint.finish(), number);
        number
    }
}

fn locate_handler(handler: &ExitHandler, ledger: &Ledger) -> [u64; 3] {
    // A return address belongs to the line after the call.
    stack::locate([handler.function as usize, handler.argument, handler.caller - 1], ledger)
}

impl Known {
    fn text(&mut self, ledger: &Ledger, text: &[u8]) -> u32 {
        if text.is_empty() {
            return 0;
        }
        *self.texts.entry(text.into()).or_insert_with(|| {
            let Some((number, row)) = ledger.add(&ledger.texts) else { return 0 };
            row.set(text.iter().copied());
            number
        })
    }
}
