//! Wraps the program's callbacks, to know when a thread is in one and which have yet to finish.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::api::Api;
use super::call::{Call, Note};
use super::signature::When;
use super::thread::{InCallback, Thread};
use crate::probe::lock::lock;
use crate::probe::record::is_mapped;

static OWED: Mutex<Owed> = Mutex::new(Owed { once: BTreeMap::new(), kept: Vec::new() });
static SERIAL: AtomicU64 = AtomicU64::new(0);

struct Owed {
    /// The callbacks that run once and have not returned, by serial number.
    once: BTreeMap<u64, Unfinished>,
    /// The boxes that are never freed, so that a leak checker in the program finds none of them lost.
    kept: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct Unfinished {
    pub api: &'static Api,
    pub when: When,
    pub function: usize,
    pub note: Option<Note>,
    pub is_running: bool,
}

#[derive(Clone, Copy)]
struct Original {
    api: &'static Api,
    when: When,
    function: usize,
    data: usize,
    serial: u64,
}

/// A callback that was swapped into a call.
pub(super) struct Wrapped(*mut Original);

/// The callbacks that run once, have not returned, and are wanted.
pub fn unfinished(is_wanted: impl Fn(&Unfinished) -> bool) -> Vec<Unfinished> {
    lock(&OWED).once.values().copied().filter(is_wanted).collect()
}

/// Gives up on the callbacks that run once and whose code is no longer mapped, and returns them.
pub fn take_unloaded() -> Vec<Unfinished> {
    let mut is_gone = BTreeMap::new();
    let mut unloaded = Vec::new();
    lock(&OWED).once.retain(|_, callback| {
        let function = callback.function;
        let is_gone = *is_gone.entry(function).or_insert_with(|| !is_mapped(function));
        unloaded.extend(is_gone.then_some(*callback));
        !is_gone
    });
    unloaded
}

/// Swaps the callback that `call` registers for a wrapper. Even one that no drain waits for is
/// wrapped: a driver may run it inside a call, and what it releases there must be seen.
pub(super) fn wrap(call: &mut Call<'_>, is_recorded: bool, note: Option<Note>) -> Option<Wrapped> {
    let (index, callback) = call.signature.callback?;
    let function = Some(call.args[index]).filter(|&function| function != 0)?;
    let api = call.api();
    let when = if is_recorded { When::Captured } else { callback.when };
    let serial = SERIAL.fetch_add(1, Relaxed);
    let data = call.args[index + 1];
    let original = Box::into_raw(Box::new(Original { api, when, function, data, serial }));
    let mut owed = lock(&OWED);
    if when.is_once() {
        owed.once.insert(serial, Unfinished { api, when, function, note, is_running: false });
    } else {
        owed.kept.push(original as usize);
    }
    call.args[index] = [run::<0>, run::<1>, run::<2>, run::<3>][callback.data_position] as usize;
    call.args[index + 1] = original as usize;
    Some(Wrapped(original))
}

impl Wrapped {
    /// The call failed, so its callback will not run, unless it is one that reports the failure.
    pub(super) fn cancel(self) {
        // SAFETY: the driver refused the callback, so nothing has freed the box; and it is freed here
        // only if the driver will never use it.
        unsafe {
            if (*self.0).when.is_once() {
                let original = Box::from_raw(self.0);
                lock(&OWED).once.remove(&original.serial);
            }
        }
    }
}

/// Stands in for a callback whose argument number `DATA` is the user's pointer.
extern "C-unwind" fn run<const DATA: usize>(a: usize, b: usize, c: usize, d: usize) {
    type Function = extern "C-unwind" fn(usize, usize, usize, usize);
    let mut args = [a, b, c, d];
    let boxed = args[DATA] as *mut Original;
    // SAFETY: `wrap` gave the driver this pointer, and it is freed only below.
    let Original { api, when, function, data, serial } = unsafe { *boxed };
    args[DATA] = data;
    // SAFETY: this is the program's callback. It takes at most four words, and ignores extra ones.
    let function = unsafe { mem::transmute::<usize, Function>(function) };

    if let Some(entry) = lock(&OWED).once.get_mut(&serial) {
        entry.is_running = true;
    }
    Thread::with(|thread| {
        let callback = InCallback { api, restricted: when != When::Built, lent: args[0] };
        let outer_api = thread.inside.take();
        let outer_callback = thread.callback.replace(Some(callback));
        function(args[0], args[1], args[2], args[3]);
        thread.inside.set(outer_api);
        thread.callback.set(outer_callback);
    });
    if when.is_once() {
        lock(&OWED).once.remove(&serial);
        // SAFETY: the driver runs this kind of callback once.
        drop(unsafe { Box::from_raw(boxed) });
    }
}
