//! Per-thread records, in which each thread shows the others what it is using.
//!
//! Only its own thread writes a record's marks, so entering a gate shares no cache line. Records
//! are never freed: one whose thread has ended serves the next new thread.

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::{iter, ptr};

use once_cell::race::OnceBox;

use super::latch::Tag;
use crate::exec::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use crate::exec::sync::{Mutex, plain_local};
use crate::sys::{OsThread, ThreadEnd};

/// As many as fit in a record's 128 bytes. Loom explores each one that a scan reads.
const MARKS_IN_BLOCK: usize = if cfg!(loom) { 3 } else { 13 };
const WORK_BIT: u64 = 1 << 63;
const EMPTY: u64 = 0;

plain_local!(
    /// This thread's records: one for each [`Hazards`] that it has used.
    static OWN: Cell<ManuallyDrop<Vec<&'static Record>>> = Cell::new(ManuallyDrop::new(Vec::new()));
);
plain_local!(
    /// The one of them that it used last.
    static LATEST: Cell<Option<&'static Record>> = Cell::new(None);
);
static THREAD_END: ThreadEnd = ThreadEnd::new(give_records_back);

/// What a thread is doing to the resource, or the whole gate, that a mark names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    /// It holds a pass.
    Pass,
    /// It runs a drain or release of the resource, or a hook or callback.
    Work,
}

/// The records of all threads that use a set of gates.
pub(crate) struct Hazards {
    records: Mutex<Vec<(&'static Record, OsThread)>>,
    on_new_thread: fn(),
}

impl Hazards {
    /// `on_new_thread` runs on each thread when it first gets a record here.
    pub(crate) fn new(on_new_thread: fn()) -> Self {
        Self { records: Mutex::default(), on_new_thread }
    }

    /// The current thread's record. The first call may take the dynamic loader's lock.
    #[inline(always)]
    pub(crate) fn current(&'static self) -> &'static Record {
        match LATEST.with(Cell::get) {
            Some(record) if ptr::eq(record.hazards, self) => record,
            _ => self.find_or_take(),
        }
    }

    /// The current thread's record, if it has one.
    pub(crate) fn existing(&self) -> Option<&'static Record> {
        with_own(|own| own.iter().copied().find(|record| ptr::eq(record.hazards, self)))
    }

    #[cold]
    fn find_or_take(&'static self) -> &'static Record {
        let record = self.existing().unwrap_or_else(|| {
            let record = self.take();
            with_own(|own| own.push(record));
            THREAD_END.arm();
            (self.on_new_thread)();
            record
        });
        LATEST.with(|latest| latest.set(Some(record)));
        record
    }

    fn take(&'static self) -> &'static Record {
        let mut records = self.records.lock();
        for (record, thread) in records.iter_mut() {
            if record.is_free.load(Ordering::Acquire) {
                record.is_free.store(false, Ordering::Relaxed);
                *thread = OsThread::current();
                return record;
            }
        }
        let record = Box::leak(Box::new(Record {
            block: Block::default(),
            hazards: self,
            is_exiting: AtomicBool::new(false),
            is_free: AtomicBool::new(false),
        }));
        records.push((record, OsThread::current()));
        record
    }

    /// Every thread's marks under the gate with the tag `root`.
    pub(super) fn marks(&self, root: Tag) -> Vec<Hazard> {
        let mut found = Vec::new();
        for &(record, _) in self.records.lock().iter() {
            let is_exiting = record.is_exiting();
            let marks = record.marks().filter(|(tag, _)| tag.root() == root);
            found.extend(marks.map(|(tag, activity)| Hazard { tag, activity, is_exiting, record }));
        }
        found
    }

    /// Takes each thread that has a mark, and that `is_exiting` accepts, to be inside `exit`.
    pub(crate) fn find_exiting(&self, is_exiting: impl Fn(OsThread) -> bool) {
        let records = self.records.lock().clone();
        for (record, thread) in records {
            if record.has_marks() && !record.is_exiting() && is_exiting(thread) {
                record.set_exiting();
            }
        }
    }
}

fn with_own<R>(f: impl FnOnce(&mut Vec<&'static Record>) -> R) -> R {
    OWN.with(|cell| {
        let mut own = cell.take();
        let result = f(&mut own);
        cell.set(own);
        result
    })
}

/// Runs as a thread ends. It takes no lock, since a record may be from before a `fork`.
fn give_records_back() {
    LATEST.with(Cell::take);
    for record in with_own(std::mem::take) {
        // A pass that was forgotten keeps its record for good.
        if !record.has_marks() {
            record.is_exiting.store(false, Ordering::Relaxed);
            record.is_free.store(true, Ordering::Release);
        }
    }
}

/// A mark, as another thread found it.
#[derive(Clone, Copy)]
pub(crate) struct Hazard {
    pub(crate) tag: Tag,
    pub(super) activity: Activity,
    pub(super) is_exiting: bool,
    pub(super) record: &'static Record,
}

impl Hazard {
    /// Whether this is a pass that its thread may yet return.
    pub(super) fn is_live_pass(&self) -> bool {
        self.activity == Activity::Pass && !self.is_exiting
    }
}

/// One thread's marks.
#[repr(align(128))]
pub(crate) struct Record {
    block: Block,
    hazards: &'static Hazards,
    is_exiting: AtomicBool,
    is_free: AtomicBool,
}

impl Record {
    /// Publishes a mark. `self` must be the current thread's record.
    #[inline(always)]
    pub(crate) fn mark(&'static self, tag: Tag, activity: Activity) -> Mark {
        let cell = self.block.free_cell().unwrap_or_else(|| self.block.grow());
        let work = if activity == Activity::Work { WORK_BIT } else { 0 };
        // Release: a scan that misses the cell's empty moment and reads this mark instead
        // must still see what was done under the previous one.
        cell.store(tag.0 | work, Ordering::Release);
        Mark { cell, this_thread_only: PhantomData }
    }

    pub(super) fn marks(&self) -> impl Iterator<Item = (Tag, Activity)> {
        iter::successors(Some(&self.block), |block| block.more.get())
            .flat_map(|block| &block.cells)
            .map(|cell| cell.load(Ordering::Acquire))
            .filter(|&mark| mark != EMPTY)
            .map(|mark| match mark & WORK_BIT {
                0 => (Tag(mark), Activity::Pass),
                _ => (Tag(mark & !WORK_BIT), Activity::Work),
            })
    }

    pub(crate) fn has_marks(&self) -> bool {
        self.marks().next().is_some()
    }

    /// Says that the thread is inside `exit`, and so nobody should wait for it. Its marks go on
    /// protecting what they name, so a mistake here is never unsafe.
    pub(crate) fn set_exiting(&self) {
        self.is_exiting.store(true, Ordering::Release);
    }

    pub(crate) fn is_exiting(&self) -> bool {
        self.is_exiting.load(Ordering::Acquire)
    }
}

#[derive(Default)]
struct Block {
    cells: [AtomicU64; MARKS_IN_BLOCK],
    more: OnceBox<Block>,
}

impl Block {
    #[inline]
    fn free_cell(&self) -> Option<&AtomicU64> {
        self.cells.iter().find(|cell| cell.load(Ordering::Relaxed) == EMPTY)
    }

    #[cold]
    fn grow(&self) -> &AtomicU64 {
        let mut block = self;
        loop {
            block = block.more.get_or_init(Box::default);
            if let Some(cell) = block.free_cell() {
                return cell;
            }
        }
    }
}

/// One entry of the current thread's record, cleared on drop.
pub(crate) struct Mark {
    cell: &'static AtomicU64,
    this_thread_only: PhantomData<*const ()>,
}

impl Drop for Mark {
    #[inline]
    fn drop(&mut self) {
        // Release: whoever sees the cell change also sees what was done under the mark.
        self.cell.store(EMPTY, Ordering::Release);
    }
}
