//! What a ledger holds. A field that is called a text is a row of [`Ledger::texts`], or zero.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::memory::Memory;
use super::packed::Site;
use super::table::{NoRoom, Table, Text, reserve};
use super::terms::{Fault, Phase};

/// How many driver functions one process can have watched.
pub const FUNCTIONS: usize = 4096;
pub const FRAMES: usize = 64;
pub const PYTHON_FRAMES: usize = 64;
pub const EVENTS: usize = 16384;
pub const RECENT_CALLS: usize = 4;

pub type FilePath = Text<1024>;
/// Packed `Frame`s, innermost first, up to the first zero.
pub type Stack = [AtomicU64; FRAMES];

#[repr(C)]
pub struct Ledger {
    /// Zero in a ledger that is not used.
    pub pid: AtomicU32,
    pub phase: AtomicU32,
    /// The thread that called `exit`.
    pub exiting_thread: AtomicU32,
    /// Set when the process ends of its own will, by `exit` or `_exit`.
    pub ended: AtomicU32,
    /// Set when a table had no room.
    pub overflowed: AtomicU32,
    /// Set when the disk had none.
    pub is_disk_full: AtomicU32,
    /// A fatal signal that the process has not recovered from, and the row of its snapshot.
    pub signal: AtomicU32,
    pub signal_snapshot: AtomicU32,
    /// The row of the snapshot of a thread that crashed during exit, and waited for the exit to end.
    pub outrun_snapshot: AtomicU32,
    /// One more than the process's MPI rank.
    pub rank: AtomicU32,
    pub has_python: AtomicU32,
    /// Set if a driver of Vulkan or OpenGL was loaded, whose calls are not followed.
    pub has_graphics: AtomicU32,
    /// Set when `events` had no room.
    pub lost_events: AtomicU32,
    pub program: FilePath,
    /// Each ends with [`Ledger::SEPARATOR`].
    pub arguments: Text<2048>,
    /// The text of each function that was called, by the number that a [`Site`] has for it.
    pub functions: [AtomicU32; FUNCTIONS],
    pub threads: Table<ThreadRow, 4096>,
    pub snapshots: Table<Snapshot, 4096>,
    /// The threads that Python waits for before it ends, as of the main thread's snapshot.
    pub awaited_threads: Table<AtomicU32, 4096>,
    pub gpu_libraries: Table<GpuLibrary, 1024>,
    pub images: Table<FilePath, 2048>,
    pub stacks: Table<Stack, 65536>,
    pub origins: Table<Origin, { 1 << 17 }>,
    pub texts: Table<Text<512>, 65536>,
    pub events: Table<Event, EVENTS>,
    pub tallies: Table<Tally, { 1 << 18 }>,
    pub memory: Memory,
}

/// A thread that has called a driver, or that one has started. The row passes to another thread when
/// this one ends. Only its thread writes it, so no two rows share a cache line.
#[repr(C, align(64))]
pub struct ThreadRow {
    pub id: AtomicU32,
    /// The text of the API whose driver started the thread.
    pub started_by: AtomicU32,
    /// While the thread is in a driver call, a number that the probe has for that API.
    pub inside: AtomicU64,
    pub calls: AtomicU64,
    /// A ring of packed [`Site`]s, indexed by `calls`.
    pub recent: [AtomicU64; RECENT_CALLS],
}

impl ThreadRow {
    /// The thread's last calls, oldest first.
    pub fn last_calls(&self) -> impl Iterator<Item = Site> {
        let next = self.calls.load(Relaxed) as usize % RECENT_CALLS;
        let (newer, older) = self.recent.split_at(next);
        older.iter().chain(newer).filter_map(Site::load)
    }
}

/// Where a thread was when it crashed, or when the command asked. It is filled in the order of its
/// fields, since the thread may not get to the end.
#[repr(C)]
pub struct Snapshot {
    pub thread: AtomicU32,
    /// If the thread has jumped to where there is no code, one more than that address.
    pub bad_jump: AtomicU64,
    /// A row of [`Ledger::stacks`].
    pub stack: AtomicU32,
    /// One more than a `Wait`, and what seems to be the id of the thread that is waited for.
    pub wait: AtomicU32,
    pub awaited: AtomicU32,
    /// Set if Python was tearing itself down.
    pub is_python_ending: AtomicU32,
    /// Set if Python was ending this thread, as it does a daemon thread.
    pub is_ended_by_python: AtomicU32,
    /// A row of [`Ledger::origins`].
    pub origin: AtomicU32,
    pub is_complete: AtomicU32,
}

/// A library of a GPU vendor's. They are listed once the first begins to shut down.
#[repr(C)]
pub struct GpuLibrary {
    /// A row of [`Ledger::images`].
    pub image: AtomicU32,
    /// The text of what it is part of, such as "the CUDA runtime".
    pub part_of: AtomicU32,
    /// Set if the image is the program's, with the library linked in.
    pub is_linked_in: AtomicU32,
    /// Set if it is behind an API whose calls are followed.
    pub is_followed: AtomicU32,
    pub has_ended: AtomicU32,
    /// Its first address and the one after its last. It may unload itself as it shuts down.
    pub extent: [AtomicU64; 2],
}

/// How often one fault happened at one place. For a leak, how many objects made there are alive.
#[repr(C)]
pub struct Tally {
    pub fault: AtomicU32,
    /// The texts of the object's API and of its kind.
    pub api: AtomicU32,
    pub noun: AtomicU32,
    /// Set if protection would have prevented it.
    pub is_curable: AtomicU32,
    /// Set by the command, if the test that this happened in is not to be checked.
    pub is_exempt: AtomicU32,
    /// For a leak, the thread that made the last object. For a failed call, the driver's code.
    pub detail: AtomicU32,
    /// For a leak, the row of the objects that these were made from.
    pub parent: AtomicU32,
    /// For a leak, the row of the late thread that left it.
    pub culprit: AtomicU32,
    pub made: AtomicU64,
    pub released: AtomicU64,
    pub used: AtomicU64,
    pub count: AtomicU64,
    /// For a leak, how many objects were ever made there.
    pub ever_made: AtomicU64,
    /// What `count` was when exit began.
    pub count_at_exit: AtomicU64,
    /// What `count` and `bytes` were when the objects' test had ended. The command sets them.
    pub count_after_test: AtomicU64,
    pub bytes_after_test: AtomicU64,
    pub bytes: AtomicU64,
    /// The first object's handle. For a leak, the XOR of the live ones: exact when one is left.
    pub handle: AtomicU64,
}

impl Tally {
    pub fn fault(&self) -> Option<Fault> {
        Fault::from_code(self.fault.load(Relaxed))
    }
}

/// Something that happened during exit, once or several times.
#[repr(C)]
pub struct Event {
    /// Since exit began.
    pub microseconds: AtomicU64,
    pub thread: AtomicU32,
    /// A `Happening`.
    pub what: AtomicU32,
    /// The `Phase` or the `Fault`. For a vendor's handlers, the text of its name.
    pub detail: AtomicU32,
    pub count: AtomicU32,
    /// A packed [`Site`]. For handlers, a packed `Frame` in their library.
    pub subject: AtomicU64,
    /// The last handler's function and argument, as packed `Frame`s.
    pub handler: [AtomicU64; 2],
}

/// What a native stack does not say of a call.
#[repr(C)]
pub struct Origin {
    /// The text of pytest's name for the running test.
    pub test: AtomicU32,
    /// Packed `Frame`s: the exit handler that is running, its argument, and the call that registered it.
    pub handler: [AtomicU64; 3],
    /// Packed `PythonFrame`s, innermost first, up to the first zero.
    pub python: [AtomicU64; PYTHON_FRAMES],
}

impl Ledger {
    pub const SEPARATOR: char = '\x1f';

    /// Adds a row to one of this ledger's tables, or notes that there was no room.
    pub fn add<'a, T, const N: usize>(&self, table: &'a Table<T, N>) -> Option<(u32, &'a T)> {
        let note = |error: &NoRoom| match error {
            NoRoom::InTable => self.overflowed.store(1, Relaxed),
            NoRoom::OnDisk => self.is_disk_full.store(1, Relaxed),
        };
        table.add().inspect_err(note).ok()
    }

    /// Adds a text, and gives its row or zero.
    pub fn add_text(&self, bytes: impl IntoIterator<Item = u8>) -> u32 {
        let Some((number, row)) = self.add(&self.texts) else { return 0 };
        row.set(bytes);
        number
    }

    /// The text whose row is in `cell`.
    pub fn text(&self, cell: &AtomicU32) -> Option<String> {
        self.texts.get(cell.load(Relaxed)).map(Text::to_text)
    }

    pub fn phase(&self) -> Phase {
        Phase::from_code(self.phase.load(Relaxed)).unwrap_or(Phase::Running)
    }

    /// How many driver calls the process has made.
    pub fn calls(&self) -> u64 {
        let threads = self.threads.rows().iter();
        threads.fold(0, |sum, row| sum.saturating_add(row.calls.load(Relaxed)))
    }

    /// Reserves all but the tables' rows. The fields before `program` share a page with it.
    pub(super) fn reserve_fixed_parts(&self) -> bool {
        reserve(&self.program)
            && reserve(&self.arguments)
            && reserve(&self.functions)
            && self.threads.reserve_length()
            && self.snapshots.reserve_length()
            && self.awaited_threads.reserve_length()
            && self.gpu_libraries.reserve_length()
            && self.images.reserve_length()
            && self.stacks.reserve_length()
            && self.origins.reserve_length()
            && self.texts.reserve_length()
            && self.events.reserve_length()
            && self.tallies.reserve_length()
            && reserve(&self.memory.started)
            && reserve(&self.memory.ended)
            && self.memory.devices.reserve_length()
            && self.memory.holders.reserve_length()
            && self.memory.histories.reserve_length()
    }
}
