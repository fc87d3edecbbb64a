//! The file through which a watched process tells the command what it did.
//!
//! The probe maps it shared and updates it in place, so it is current however the process ends.
//! It has a fixed size and is sparse. It holds counts by call site, and a log only of the exit. To touch a
//! hole on a full disk is a SIGBUS, so each part is given its space before it is used.
//!
//! Every field is an atomic integer and zero means "empty", so any bytes are a valid ledger. A
//! program can scribble on its own, so the reader trusts no index.

use std::fs::{File, OpenOptions};
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use memmap2::MmapRaw;

use crate::terms::{Fault, Kind};

/// How many driver functions one process can have watched.
pub const FUNCTIONS: usize = crate::probe::thunk::COUNT;
pub const FRAMES: usize = 64;
pub const PYTHON_FRAMES: usize = 64;
pub const EVENTS: usize = 16384;
pub const RECENT_CALLS: usize = 4;

const LOW_24: u32 = 0xff_ffff;

pub type FunctionName = Text<64>;
pub type FilePath = Text<1024>;
/// Packed [`Frame`]s, innermost first, up to the first zero.
pub type Stack = [AtomicU64; FRAMES];

#[repr(C)]
pub struct Ledger {
    pub pid: AtomicU32,
    pub phase: AtomicU32,
    /// Set when the process ends of its own will, by `exit` or `_exit`.
    pub ended: AtomicU32,
    /// Set when a table had no room.
    pub overflowed: AtomicU32,
    /// Set when the disk had none.
    pub is_disk_full: AtomicU32,
    /// A fatal signal that the process has not recovered from, and where it struck.
    pub signal: AtomicU32,
    pub signal_stack: AtomicU32,
    pub signal_thread: AtomicU32,
    /// Set if Python was ending that thread.
    pub is_signal_in_daemon: AtomicU32,
    /// One more than the process's MPI rank.
    pub rank: AtomicU32,
    pub has_python: AtomicU32,
    /// Set when `events` had no room.
    pub lost_events: AtomicU32,
    pub program: FilePath,
    /// Each ends with [`Ledger::SEPARATOR`].
    pub arguments: Text<2048>,
    pub functions: [FunctionName; FUNCTIONS],
    pub threads: Table<ThreadRow, 4096>,
    pub images: Table<FilePath, 2048>,
    pub stacks: Table<Stack, 65536>,
    pub origins: Table<Origin, { 1 << 17 }>,
    pub texts: Table<Text<512>, 65536>,
    pub events: Table<Event, EVENTS>,
    pub tallies: Table<Tally, { 1 << 18 }>,
}

/// A thread that has called a driver. The row passes to another thread when this one ends.
#[repr(C)]
pub struct ThreadRow {
    pub id: AtomicU32,
    /// One more than the `Api` that the thread is inside.
    pub inside: AtomicU32,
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

/// How often one fault happened at one place. For a leak, how many objects made there are alive.
#[repr(C)]
pub struct Tally {
    pub fault: AtomicU32,
    /// One more than the object's `Kind`.
    pub kind: AtomicU32,
    /// Set if protection would have prevented it.
    pub is_curable: AtomicU32,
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
    pub bytes: AtomicU64,
    /// The first object's handle. For a leak, the XOR of the live ones: exact when one is left.
    pub handle: AtomicU64,
}

impl Tally {
    pub fn fault(&self) -> Option<Fault> {
        Fault::ALL.get(self.fault.load(Relaxed) as usize).copied()
    }

    pub fn kind(&self) -> Option<Kind> {
        Kind::ALL.get(self.kind.load(Relaxed).checked_sub(1)? as usize).copied()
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
    /// The `Phase` or the `Fault`. For handlers, one more than their vendor's `Api`.
    pub detail: AtomicU32,
    pub count: AtomicU32,
    /// A packed [`Site`]. For handlers, a packed [`Frame`] in their library.
    pub subject: AtomicU64,
    /// The last handler's function and argument, as packed [`Frame`]s.
    pub handler: [AtomicU64; 2],
}

/// What a native stack does not say of a call.
#[repr(C)]
pub struct Origin {
    /// A row of [`Ledger::texts`], or zero.
    pub test: AtomicU32,
    /// Packed [`Frame`]s: the exit handler that is running, its argument, and the call that registered it.
    pub handler: [AtomicU64; 3],
    /// Packed [`PythonFrame`]s, innermost first, up to the first zero.
    pub python: [AtomicU64; PYTHON_FRAMES],
}

#[derive(Clone, Copy)]
pub struct PythonFrame {
    /// A row of [`Ledger::texts`], as is the function.
    pub file: u32,
    pub function: u32,
    pub line: u32,
}

impl PythonFrame {
    pub fn pack(self) -> u64 {
        u64::from(self.file) << 44 | u64::from(self.function) << 24 | u64::from(self.line & LOW_24)
    }

    pub fn unpack(bits: u64) -> Option<Self> {
        let function = (bits >> 24) as u32 & 0xf_ffff;
        (bits != 0).then_some(Self {
            file: (bits >> 44) as u32,
            function,
            line: bits as u32 & LOW_24,
        })
    }
}

/// A driver function and the stack that called it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub function: u16,
    /// A row of [`Ledger::stacks`], or zero.
    pub stack: u32,
    /// A row of [`Ledger::origins`], or zero.
    pub origin: u32,
}

impl Site {
    pub const NO_FUNCTION: u16 = FUNCTIONS as u16;

    pub fn store(site: Option<Self>, cell: &AtomicU64) {
        cell.store(site.map_or(0, Self::pack), Relaxed);
    }

    pub fn load(cell: &AtomicU64) -> Option<Self> {
        Self::unpack(cell.load(Relaxed))
    }

    /// The site as one word, which is never zero.
    pub fn pack(self) -> u64 {
        (u64::from(self.function) + 1) << 48 | u64::from(self.origin) << 24 | u64::from(self.stack)
    }

    pub fn unpack(bits: u64) -> Option<Self> {
        let function = (bits >> 48).checked_sub(1)? as u16;
        Some(Self { function, stack: bits as u32 & LOW_24, origin: (bits >> 24) as u32 & LOW_24 })
    }
}

/// An instruction, named in a way that outlives the process's address space.
#[derive(Clone, Copy)]
pub struct Frame {
    /// A row of [`Ledger::images`], or zero for code that is in no file.
    pub image: u32,
    /// The address as the image's own symbols count it.
    pub offset: u64,
}

impl Frame {
    const OFFSET_BITS: u32 = 48;

    pub fn pack(self) -> u64 {
        u64::from(self.image) << Self::OFFSET_BITS | self.offset & ((1 << Self::OFFSET_BITS) - 1)
    }

    pub fn unpack(bits: u64) -> Option<Self> {
        let image = (bits >> Self::OFFSET_BITS) as u32;
        let offset = bits & ((1 << Self::OFFSET_BITS) - 1);
        (bits != 0).then_some(Self { image, offset })
    }
}

/// Rows that are only ever added, without a lock. They are numbered from one.
#[repr(C)]
pub struct Table<T, const N: usize> {
    len: AtomicU32,
    rows: [T; N],
}

impl<T, const N: usize> Table<T, N> {
    pub fn get(&self, number: u32) -> Option<&T> {
        self.rows().get((number as usize).checked_sub(1)?)
    }

    pub fn number_of(&self, row: &T) -> u32 {
        ((std::ptr::from_ref(row).addr() - self.rows.as_ptr().addr()) / size_of::<T>()) as u32 + 1
    }

    pub fn rows(&self) -> &[T] {
        &self.rows[..N.min(self.len.load(Relaxed) as usize)]
    }
}

/// Up to `N` bytes, none of them zero.
#[repr(C)]
pub struct Text<const N: usize>([AtomicU8; N]);

impl<const N: usize> Text<N> {
    pub fn set(&self, bytes: impl IntoIterator<Item = u8>) {
        for (cell, byte) in self.0.iter().zip(bytes.into_iter().chain([0])) {
            cell.store(byte, Relaxed);
        }
    }

    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        let bytes = self.0.iter().map(|cell| cell.load(Relaxed));
        bytes.take_while(|&byte| byte != 0)
    }

    pub fn is(&self, bytes: &[u8]) -> bool {
        self.bytes().eq(bytes.iter().copied().take(N))
    }

    pub fn to_text(&self) -> String {
        String::from_utf8_lossy(&self.bytes().collect::<Vec<_>>()).into_owned()
    }
}

impl Ledger {
    pub const SEPARATOR: char = '\x1f';

    /// Adds a row to one of this ledger's tables, or notes that there was no room.
    pub fn add<'a, T, const N: usize>(&self, table: &'a Table<T, N>) -> Option<(u32, &'a T)> {
        loop {
            let len = table.len.load(Relaxed);
            let Some(row) = table.rows.get(len as usize) else {
                self.overflowed.store(1, Relaxed);
                return None;
            };
            if !reserve(row) {
                self.is_disk_full.store(1, Relaxed);
                return None;
            }
            if table.len.compare_exchange(len, len + 1, Relaxed, Relaxed).is_ok() {
                return Some((len + 1, row));
            }
        }
    }

    /// Reserves all but the tables' rows. The fields before `program` share a page with it.
    fn reserve_fixed_parts(&self) -> bool {
        let lengths = [
            &self.threads.len,
            &self.images.len,
            &self.stacks.len,
            &self.origins.len,
            &self.texts.len,
            &self.events.len,
            &self.tallies.len,
        ];
        reserve(&self.program)
            && reserve(&self.arguments)
            && reserve(&self.functions)
            && lengths.into_iter().all(reserve)
    }
}

/// Has the file system find space for a part of a ledger, and returns whether there was any.
///
/// The kernel is asked to add zero to a word of each page. It answers with an error where the
/// process's own write would get a signal. That needs no descriptor, and works in a signal handler.
fn reserve<T>(part: &T) -> bool {
    const PAGE: usize = 4096;
    let start = std::ptr::from_ref(part).addr();
    let operation = libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG;
    let add_zero = libc::FUTEX_OP(libc::FUTEX_OP_ADD, 0, libc::FUTEX_OP_CMP_EQ, 0);
    (start & !(PAGE - 1)..start + size_of::<T>()).step_by(PAGE).all(|page| {
        // SAFETY: the word is in the mapping, keeps its value, and has no waiter to wake.
        unsafe { libc::syscall(libc::SYS_futex, page, operation, 0, 0, page, add_zero) >= 0 }
    })
}

/// A ledger in memory. It keeps no descriptor, which the program might close or count.
pub struct Mapping(MmapRaw);

impl Mapping {
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the pointer is to a local.
        unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
        // A file that grows past this limit kills the program.
        if limit.rlim_cur < size_of::<Ledger>() as u64 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let file = File::create_new(path)?;
        file.set_len(size_of::<Ledger>() as u64)?;
        let mapping = Self(MmapRaw::map_raw(&file)?);
        if !mapping.reserve_fixed_parts() {
            file.set_len(0)?;
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(mapping)
    }

    /// Returns `None` for the file of a process that did not finish making its ledger.
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        let file = OpenOptions::new().read(true).write(true).open(path)?;
        if file.metadata()?.len() != size_of::<Ledger>() as u64 {
            return Ok(None);
        }
        let mapping = Self(MmapRaw::map_raw(&file)?);
        Ok(mapping.reserve_fixed_parts().then_some(mapping))
    }
}

impl std::ops::Deref for Mapping {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        // SAFETY: the mapping is page-aligned and as long as a `Ledger`, which is all atomics: any
        // bytes are valid, and another process may change them.
        unsafe { &*self.0.as_ptr().cast() }
    }
}
