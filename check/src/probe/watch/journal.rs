//! Writes this process's ledger.

use std::cell::Cell;
use std::ffi::c_void;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, io};

use crate::probe::api::Call;
use crate::probe::exit;
use lastcall_protect::inject::{lock, thread_id};

use super::Watch;
use super::fingerprint::QuickMap;
use super::objects::Life;
use super::timeline::Timeline;
use crate::ledger::{Ledger, Mapping, RECENT_CALLS, Site, Tally, ThreadRow};
use crate::terms::{Fault, Kind, Rule};

/// What makes two faults the same: the kind of object, and where it was made, released and used.
type Key = (Fault, Option<Kind>, [Option<Site>; 3]);

/// One more than the process's MPI rank.
static RANK: AtomicU32 = AtomicU32::new(0);

/// Reads the rank from the variables that Open MPI, PMIx, MPICH and Slurm set. Call it before `main`.
pub fn read_rank() {
    let names = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];
    let rank = names.iter().find_map(|name| std::env::var(name).ok()?.parse::<u32>().ok());
    RANK.store(rank.map_or(0, |rank| rank.wrapping_add(1)), Relaxed);
}

thread_local! {
    static ROW: Cell<Option<&'static ThreadRow>> = const { Cell::new(None) };
    /// Whether the thread has made an object since its last thread-local.
    static HAS_MADE: Cell<bool> = const { Cell::new(false) };
    /// The destructor of the last thread-local that came right after an object, and so may own it.
    static OWNER: Cell<usize> = const { Cell::new(0) };
}

pub struct Journal {
    ledger: &'static Mapping,
    pub timeline: Timeline,
    tallies: Mutex<QuickMap<Key, &'static Tally>>,
    /// Its destructor frees a thread's row, after that thread's thread-local destructors have run.
    thread_end: libc::pthread_key_t,
}

impl Journal {
    pub fn create(folder: &Path) -> io::Result<Self> {
        // A process keeps its id across `exec`. Names sort by age.
        let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        let ledger: &Mapping =
            Box::leak(Box::new(Mapping::create(&folder.join(format!("{time}-{}", thread_id())))?));
        ledger.pid.store(std::process::id(), Relaxed);
        ledger.program.set(std::env::current_exe().unwrap_or_default().into_os_string().into_vec());
        let arguments = fs::read("/proc/self/cmdline").unwrap_or_default().into_iter();
        ledger
            .arguments
            .set(arguments.map(|byte| if byte == 0 { Ledger::SEPARATOR as u8 } else { byte }));
        ledger.rank.store(RANK.load(Relaxed), Relaxed);
        let mut thread_end = 0;
        // SAFETY: the key is ours to write, and the destructor's image is never unloaded.
        match unsafe { libc::pthread_key_create(&mut thread_end, Some(free_row)) } {
            0 => Ok(Self {
                ledger,
                timeline: Timeline::new(ledger),
                tallies: Mutex::default(),
                thread_end,
            }),
            error => Err(io::Error::from_raw_os_error(error)),
        }
    }

    pub fn ledger(&self) -> &'static Ledger {
        self.ledger
    }

    /// Adds a call to the thread's last calls, and returns its row.
    pub fn note_call(&self, call: &Call, site: Site) -> &'static ThreadRow {
        let name = &self.ledger.functions[usize::from(call.number)];
        if name.is(b"") {
            name.set(call.name().text.bytes());
        }
        let row = ROW.get().unwrap_or_else(|| self.take_row());
        let calls = row.calls.load(Relaxed);
        Site::store(Some(site), &row.recent[calls as usize % RECENT_CALLS]);
        row.calls.store(calls + 1, Relaxed);
        self.timeline.call(row.id.load(Relaxed), site);
        row
    }

    fn take_row(&self) -> &'static ThreadRow {
        static UNRECORDED: ThreadRow = ThreadRow {
            id: AtomicU32::new(0),
            inside: AtomicU32::new(0),
            calls: AtomicU64::new(0),
            recent: [const { AtomicU64::new(0) }; _],
        };
        let (threads, id) = (&self.ledger.threads, thread_id());
        let new_rows = std::iter::from_fn(|| self.ledger.add(threads).map(|(_, row)| row));
        let take = |row: &&ThreadRow| row.id.compare_exchange(0, id, Relaxed, Relaxed).is_ok();
        let row = threads.rows().iter().chain(new_rows).find(take).unwrap_or(&UNRECORDED);
        row.recent.iter().for_each(|cell| Site::store(None, cell));
        ROW.set(Some(row));
        // SAFETY: the key exists, and its value only has to be other than null.
        unsafe { libc::pthread_setspecific(self.thread_end, std::ptr::dangling()) };
        row
    }

    /// The row that counts this fault at this place.
    pub fn tally(
        &self,
        fault: Fault,
        object: Option<&Life>,
        used: Option<Site>,
    ) -> Option<&'static Tally> {
        let kind = object.map(|object| object.kind);
        let sites = [object.map(|object| object.made), object.and_then(Life::released), used];
        let mut tallies = lock(&self.tallies);
        if let Some(tally) = tallies.get(&(fault, kind, sites)) {
            return Some(tally);
        }
        let (_, tally) = self.ledger.add(&self.ledger.tallies)?;
        tally.fault.store(fault as u32, Relaxed);
        tally.kind.store(kind.map_or(0, |kind| kind as u32 + 1), Relaxed);
        for (site, cell) in sites.into_iter().zip([&tally.made, &tally.released, &tally.used]) {
            Site::store(site, cell);
        }
        tallies.insert((fault, kind, sites), tally);
        Some(tally)
    }

    pub fn record(&self, fault: Fault, object: Option<&Life>, used: Option<Site>) {
        let concerns_exit = matches!(fault.rule(), Rule::ThreadAtExit | Rule::InFlightAtExit);
        self.record_call(fault, object, used, concerns_exit);
    }

    pub fn record_failure(&self, site: Site, code: i32) {
        if let Some(tally) = self.tally(Fault::Failed, None, Some(site))
            && tally.count.fetch_add(1, Relaxed) == 0
        {
            tally.detail.store(code as u32, Relaxed);
        }
    }

    /// `yields_to_protection` says whether a protected process would be spared the fault.
    pub fn record_call(
        &self,
        fault: Fault,
        object: Option<&Life>,
        used: Option<Site>,
        yields_to_protection: bool,
    ) {
        let Some(tally) = self.tally(fault, object, used) else { return };
        tally
            .is_curable
            .store((yields_to_protection && exit::could_be_protected()).into(), Relaxed);
        if tally.count.fetch_add(1, Relaxed) != 0 {
            return;
        }
        self.timeline.fault(fault, used);
        if let Some(object) = object {
            tally.handle.store(object.handle as u64, Relaxed);
            tally.bytes.store(object.bytes as u64, Relaxed);
        }
    }
}

/// Returns the current thread's id.
pub fn note_object_made() -> u32 {
    HAS_MADE.set(true);
    ROW.get().map_or(0, |row| row.id.load(Relaxed))
}

pub fn note_thread_local(destructor: usize) {
    if HAS_MADE.replace(false) {
        OWNER.set(destructor);
    }
}

/// In a forked child, the current thread's row is in its parent's ledger.
pub fn forget_thread() {
    ROW.set(None);
}

extern "C" fn free_row(_: *mut c_void) {
    if let Some(row) = ROW.take() {
        if let Some(watch) = Watch::existing().filter(|_| OWNER.get() != 0) {
            watch.thread_ended(row.id.load(Relaxed), OWNER.get());
        }
        row.inside.store(0, Relaxed);
        row.id.store(0, Relaxed);
    }
}
