//! The ledger, with the indexes that keep each thing in it once.

use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use lastcall_protect::inject::thread_id;

use super::fingerprint::QuickMap;
use super::origin::Origins;
use super::stack::Stacks;
use super::texts::Texts;
use super::timeline::Timeline;
use super::{file, process};
use crate::ledger::{Fault, Ledger, RECENT_CALLS, Rule, Site, Tally, ThreadRow};
use crate::probe::lock::lock;
use crate::probe::thunk::Caller;

/// Null until it is first needed, and again in a forked child, whose parent's locks may be held.
static CURRENT: AtomicPtr<Option<Recorder>> = AtomicPtr::new(ptr::null_mut());
/// Every one that was made, so that a leak checker in the program finds none of them lost.
static KEPT: Mutex<Vec<&Option<Recorder>>> = Mutex::new(Vec::new());

/// What makes two faults the same: the kind of object, and where it was made, released and used.
type Key = (Fault, &'static str, [Option<Site>; 3]);

/// The object that a fault concerns.
#[derive(Clone, Copy, Default)]
pub struct Subject {
    pub api: &'static str,
    pub noun: &'static str,
    pub handle: usize,
    pub bytes: usize,
    pub made: Option<Site>,
    pub released: Option<Site>,
}

pub struct Recorder {
    pub ledger: &'static Ledger,
    pub timeline: Timeline,
    pub stacks: Stacks,
    pub texts: Texts,
    origins: Origins,
    tallies: Mutex<QuickMap<Key, &'static Tally>>,
}

impl Recorder {
    #[inline]
    pub fn existing() -> Option<&'static Self> {
        // SAFETY: the pointer is null or comes from a box that is never freed.
        unsafe { CURRENT.load(Acquire).as_ref() }?.as_ref()
    }

    /// `None` if the command has asked for no ledger, and if there can be none.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        Self::existing().or_else(Self::create)
    }

    #[cold]
    fn create() -> Option<&'static Self> {
        let folder = file::folder().filter(|_| CURRENT.load(Acquire).is_null())?;
        let ledger = file::get_or_create().inspect_err(|error| {
            file::report_unseen(&format!("it cannot write in {folder:?} (set TMPDIR): {error}"));
        });
        let recorder = ledger.ok().map(|ledger| Self {
            ledger,
            timeline: Timeline::new(ledger),
            stacks: Stacks::default(),
            texts: Texts::new(ledger),
            origins: Origins::default(),
            tallies: Mutex::default(),
        });
        let recorder = &*Box::leak(Box::new(recorder));
        // The lock may have been held when this process was forked.
        if let Ok(mut kept) = KEPT.try_lock() {
            kept.push(recorder);
        }
        let pointer = ptr::from_ref(recorder).cast_mut();
        if CURRENT.compare_exchange(ptr::null_mut(), pointer, AcqRel, Acquire).is_ok() {
            recorder.as_ref().inspect(|recorder| recorder.timeline.phase(process::phase()));
        }
        Self::existing()
    }

    /// Has a forked child start a ledger of its own.
    pub fn forget() {
        CURRENT.store(ptr::null_mut(), Release);
        file::forget();
    }

    /// Gives a name to the function of this number, unless it has one.
    #[inline]
    pub fn name_function(&self, function: u16, name: &str) {
        let cell = &self.ledger.functions[usize::from(function)];
        if cell.load(Relaxed) == 0 {
            cell.store(self.texts.row(name.bytes()), Relaxed);
        }
    }

    /// The place of the current thread's call, with its native and Python stacks.
    pub fn site(&self, function: u16, caller: Caller) -> Site {
        Site {
            function,
            stack: self.stacks.capture(self.ledger, caller),
            origin: self.origins.capture(self.ledger, &self.texts),
        }
    }

    /// The same without the native stack, which is quicker, if the thread's origin says anything.
    #[inline]
    pub fn site_by_origin(&self) -> Option<Site> {
        let origin = self.origins.capture(self.ledger, &self.texts);
        (origin != 0).then_some(Site { function: Site::NO_FUNCTION, stack: 0, origin })
    }

    /// A free row for the current thread.
    pub fn take_thread_row(&self) -> &'static ThreadRow {
        static UNRECORDED: ThreadRow = ThreadRow {
            id: AtomicU32::new(0),
            started_by: AtomicU32::new(0),
            inside: AtomicU64::new(0),
            calls: AtomicU64::new(0),
            recent: [const { AtomicU64::new(0) }; _],
        };
        let threads = &self.ledger.threads;
        let id = thread_id();
        let new_rows = std::iter::from_fn(|| self.ledger.add(threads).map(|(_, row)| row));
        let take = |row: &&ThreadRow| row.id.compare_exchange(0, id, Relaxed, Relaxed).is_ok();
        let row = threads.rows().iter().chain(new_rows).find(take).unwrap_or(&UNRECORDED);
        row.started_by.store(0, Relaxed);
        row.recent.iter().for_each(|cell| Site::store(None, cell));
        row
    }

    /// Adds a call to the last calls of the current thread, whose row this is.
    #[inline]
    pub fn note_call(&self, row: &ThreadRow, site: Site) {
        let calls = row.calls.load(Relaxed);
        Site::store(Some(site), &row.recent[calls as usize % RECENT_CALLS]);
        row.calls.store(calls + 1, Relaxed);
        if process::is_exiting() {
            self.timeline.call(row.id.load(Relaxed), site);
        }
    }

    /// The row that counts this fault at this place.
    pub fn tally(
        &self,
        fault: Fault,
        subject: Option<Subject>,
        used: Option<Site>,
    ) -> Option<&'static Tally> {
        let Subject { api, noun, made, released, .. } = subject.unwrap_or_default();
        let sites = [made, released, used];
        let mut tallies = lock(&self.tallies);
        if let Some(tally) = tallies.get(&(fault, noun, sites)) {
            return Some(tally);
        }
        let (_, tally) = self.ledger.add(&self.ledger.tallies)?;
        tally.fault.store(fault.code(), Relaxed);
        tally.api.store(self.texts.row(api.bytes()), Relaxed);
        tally.noun.store(self.texts.row(noun.bytes()), Relaxed);
        for (site, cell) in sites.into_iter().zip([&tally.made, &tally.released, &tally.used]) {
            Site::store(site, cell);
        }
        tallies.insert((fault, noun, sites), tally);
        Some(tally)
    }

    pub fn record(&self, fault: Fault, subject: Option<Subject>, used: Option<Site>) {
        let Some(tally) = self.tally(fault, subject, used) else { return };
        // Protection keeps the driver alive to the end, so nothing can come too late for it.
        let is_late =
            matches!(fault.rule(), Rule::LateCall | Rule::ThreadAtExit | Rule::InFlightAtExit);
        let is_at_exit =
            fault != Fault::AfterThreadLocals || process::exiting_thread() == thread_id();
        let is_curable = is_late && is_at_exit && process::could_be_protected();
        tally.is_curable.store(is_curable.into(), Relaxed);
        if tally.count.fetch_add(1, Relaxed) != 0 {
            return;
        }
        self.timeline.fault(fault, used);
        if let Some(subject) = subject {
            tally.handle.store(subject.handle as u64, Relaxed);
            tally.bytes.store(subject.bytes as u64, Relaxed);
        }
    }

    pub fn record_failure(&self, site: Site, code: i32) {
        if let Some(tally) = self.tally(Fault::Failed, None, Some(site))
            && tally.count.fetch_add(1, Relaxed) == 0
        {
            tally.detail.store(code as u32, Relaxed);
        }
    }
}
