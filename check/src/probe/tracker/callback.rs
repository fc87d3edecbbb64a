//! Wraps the program's callbacks, to know when a thread is in one and which have yet to finish.

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use crate::probe::api::{Api, Arg, Call, Callback, InCallback, Note, Thread};
use lastcall_protect::inject::lock;

/// For each API, the callbacks that follow queued work and have not returned, by serial number.
static UNFINISHED: [Mutex<BTreeMap<u64, Unfinished>>; Api::ALL.len()] =
    [const { Mutex::new(BTreeMap::new()) }; _];
/// The boxes that are never freed, so that a leak checker in the program finds none of them lost.
static KEPT: Mutex<Vec<usize>> = Mutex::new(Vec::new());
static SERIAL: AtomicU64 = AtomicU64::new(0);
/// Is called with the API and the serial number before such a callback runs, and may block.
pub(crate) static BEFORE_RUN: OnceLock<fn(Api, u64, &Thread)> = OnceLock::new();

#[derive(Clone, Copy)]
pub struct Unfinished {
    pub note: Option<Note>,
    pub is_running: bool,
}

#[derive(Clone, Copy)]
struct Original {
    api: Api,
    kind: Callback,
    function: usize,
    data: usize,
    serial: u64,
}

/// A callback that was swapped into a call.
pub(super) struct Wrapped(*mut Original);

/// The serial number that the next callback will get.
pub(crate) fn next_serial() -> u64 {
    SERIAL.load(Relaxed)
}

pub fn unfinished(api: Api) -> Vec<Unfinished> {
    lock(&UNFINISHED[api as usize]).values().copied().collect()
}

/// Swaps the callback that `call` registers for a wrapper. Without a note, only one that follows
/// queued work matters.
pub(super) fn wrap(call: &mut Call<'_>, note: Option<Note>) -> Option<Wrapped> {
    let (mut kind, data_position) = call.signature.callback?;
    let index = call.position(Arg::Notify).or(call.position(Arg::Callback))?;
    let api = call.api();
    let function = call.args[index];
    if api.model().is_recorded(call) {
        kind = Callback::Captured;
    }
    if function == 0 || note.is_none() && kind != Callback::AfterWork {
        return None;
    }
    let serial = SERIAL.fetch_add(1, Relaxed);
    if kind == Callback::AfterWork {
        lock(&UNFINISHED[api as usize]).insert(serial, Unfinished { note, is_running: false });
    }
    let data = call.args[index + 1];
    let original = Box::into_raw(Box::new(Original { api, kind, function, data, serial }));
    if !kind.runs_once() {
        lock(&KEPT).push(original as usize);
    }
    call.args[index] = [run::<0>, run::<1>, run::<2>][data_position] as usize;
    call.args[index + 1] = original as usize;
    Some(Wrapped(original))
}

impl Wrapped {
    /// The call failed, so its callback will not run, unless it is one that reports the failure.
    pub(super) fn cancel(self) {
        // SAFETY: the driver refused the callback, so nothing has freed the box; and it is freed here
        // only if the driver will never use it.
        unsafe {
            if (*self.0).kind.runs_once() {
                let original = Box::from_raw(self.0);
                lock(&UNFINISHED[original.api as usize]).remove(&original.serial);
            }
        }
    }
}

/// Stands in for a callback whose argument number `DATA` is the user's pointer.
extern "C-unwind" fn run<const DATA: usize>(a: usize, b: usize, c: usize) {
    let mut args = [a, b, c];
    let boxed = args[DATA] as *mut Original;
    // SAFETY: `wrap` gave the driver this pointer, and it is freed only below.
    let Original { api, kind, function, data, serial } = unsafe { *boxed };
    args[DATA] = data;
    // SAFETY: this is the program's callback. It takes at most three words, and ignores extra ones.
    let function =
        unsafe { mem::transmute::<usize, extern "C-unwind" fn(usize, usize, usize)>(function) };

    let unfinished = &UNFINISHED[api as usize];
    if let Some(entry) = lock(unfinished).get_mut(&serial) {
        entry.is_running = true;
    }
    Thread::with(|thread| {
        if let Some(before_run) = BEFORE_RUN.get().filter(|_| kind == Callback::AfterWork) {
            before_run(api, serial, thread);
        }
        let callback = InCallback { api, restricted: kind != Callback::Built, lent: args[0] };
        let outer_api = thread.inside.take();
        let outer_callback = thread.callback.replace(Some(callback));
        function(args[0], args[1], args[2]);
        thread.inside.set(outer_api);
        thread.callback.set(outer_callback);
    });
    if kind.runs_once() {
        lock(unfinished).remove(&serial);
        // SAFETY: the driver runs this kind of callback once.
        drop(unsafe { Box::from_raw(boxed) });
    }
}
