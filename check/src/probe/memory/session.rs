//! This process's books, and the ways into them that the driver's calls and the pools share.
//!
//! One lock guards the books. No driver is called and no stack is taken while it is held.

use std::cell::Cell;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use super::books::Books;
use crate::ledger::Site;
use crate::ledger::memory::{Device, Moment, now};
use crate::probe::api;
use crate::probe::lock::lock;
use crate::probe::model::memory::Place;
use crate::probe::record::{Recorder, process};
use crate::probe::thunk::Caller;

/// When the process started. It is zero unless the process runs under `lastcall memory`.
pub static STARTED: AtomicU64 = AtomicU64::new(0);
static CURRENT: AtomicPtr<Session> = AtomicPtr::new(ptr::null_mut());

thread_local! {
    static IS_COUNTING: Cell<bool> = const { Cell::new(false) };
    static IS_BACKWARD: Cell<Option<bool>> = const { Cell::new(None) };
}

pub struct Session {
    pub recorder: &'static Recorder,
    books: Mutex<Books>,
}

impl Session {
    /// Runs `count` with the session, unless there is no ledger. It also does nothing in a signal handler
    /// that has interrupted another such call, whose locks would never be released.
    #[inline]
    pub fn with<R>(count: impl FnOnce(&Self) -> R) -> Option<R> {
        if IS_COUNTING.replace(true) {
            return None;
        }
        let result = Self::get().map(count);
        IS_COUNTING.set(false);
        result
    }

    #[inline]
    fn get() -> Option<&'static Self> {
        let recorder = Recorder::get()?;
        let current = CURRENT.load(Acquire);
        // SAFETY: the pointer is null or comes from a box that is never freed.
        match unsafe { current.as_ref() } {
            Some(session) if ptr::eq(session.recorder, recorder) => Some(session),
            // A forked child has a recorder of its own.
            _ => Self::replace(current, recorder),
        }
    }

    #[cold]
    fn replace(old: *mut Self, recorder: &'static Recorder) -> Option<&'static Self> {
        recorder.ledger.memory.started.store(STARTED.load(Relaxed), Relaxed);
        let new =
            Box::into_raw(Box::new(Self { recorder, books: Mutex::new(Books::new(recorder)) }));
        if CURRENT.compare_exchange(old, new, AcqRel, Acquire).is_err() {
            // SAFETY: another thread came first, so the box is still ours.
            drop(unsafe { Box::from_raw(new) });
        }
        Self::get()
    }

    #[inline]
    pub fn edit<R>(&self, edit: impl FnOnce(&mut Books) -> R) -> R {
        edit(&mut lock(&self.books))
    }

    /// The stack of a call to a pool. Under Python, the native frames would only be the framework's.
    #[inline]
    pub fn site_here(&self) -> Site {
        let backward = Site { function: Site::BACKWARD_PASS, stack: 0, origin: 0 };
        let site = self.recorder.site_by_origin();
        site.or_else(|| is_backward_thread().then_some(backward))
            .unwrap_or_else(|| self.native_site())
    }

    #[inline(never)]
    fn native_site(&self) -> Site {
        // Calls that have this local at the same address have this function's frame in the same place.
        let local = 0u8;
        let stack = ptr::from_ref(std::hint::black_box(&local)).addr() + 1;
        std::hint::black_box(
            self.recorder.site(Site::NO_FUNCTION, Caller { stack, return_address: 1 }),
        )
    }

    /// Enters an allocation on `place` in the books.
    #[inline]
    pub fn allocate(&self, place: Place, edit: impl FnOnce(&mut Books)) {
        let due = self.edit(|books| {
            edit(books);
            let account = books.account(place)?;
            account.take_turn_to_read().then_some((account.device, account.taken))
        });
        if let Some((device, taken)) = due {
            self.ask_driver(place, device, taken);
        }
    }

    /// Keeps who holds what now, when a request has found no room.
    pub fn refuse(&self, place: Place, bytes: usize, site: Site) {
        let found = self.edit(|books| {
            let account = books.account(place)?;
            account.device.failed_bytes.store(bytes as u64, Relaxed);
            Site::store(Some(site), &account.device.failed_site);
            account.device.mark(Moment::Failure, now());
            Some((account.device, account.taken))
        });
        if let Some((device, taken)) = found {
            self.ask_driver(place, device, taken);
        }
    }

    #[cold]
    fn ask_driver(&self, place: Place, device: &Device, taken: u64) {
        let allocator = api::started_model(place.api).and_then(|model| model.allocator());
        let Some((allocator, id)) = allocator.zip(place.device).filter(|_| !process::is_exiting())
        else {
            return;
        };
        if device.name.load(Relaxed) == 0 {
            let name = allocator.device_name(id).unwrap_or_default();
            device.name.store(self.recorder.texts.row(name.bytes()), Relaxed);
            allocator.device_number(id).inspect(|&number| device.number.store(number, Relaxed));
        }
        if let Some(usage) = allocator.usage(id) {
            self.edit(|_| {
                device.reading.used.store(usage.used, Relaxed);
                device.reading.capacity.store(usage.capacity, Relaxed);
                device.reading.idle.store(usage.idle, Relaxed);
                device.reading.taken.store(taken, Relaxed);
                device.reading.time.store(now(), Relaxed);
            });
        }
    }
}

/// Whether this is one of the threads on which PyTorch computes gradients.
fn is_backward_thread() -> bool {
    let answer = IS_BACKWARD.get().unwrap_or_else(|| {
        let mut name = [0u8; 16];
        // SAFETY: a thread's name has at most 16 bytes.
        unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
        name.starts_with(b"pt_autograd")
    });
    IS_BACKWARD.set(Some(answer));
    answer
}

/// Keeps who holds what now, when the process begins to tear itself down. A signal handler may call this.
pub fn note_end() {
    let Some(ledger) = Recorder::existing().map(|recorder| recorder.ledger) else { return };
    let time = now();
    // A child of `vfork` has its parent's memory.
    if ledger.pid.load(Relaxed) == std::process::id() && ledger.memory.ended.load(Relaxed) == 0 {
        ledger.memory.devices.rows().iter().for_each(|device| device.mark(Moment::End, time));
        ledger.memory.ended.store(time, Relaxed);
    }
}
