//! The tables of `lastcall memory`: who holds how much of each device, now and in the past.
//!
//! Nothing here grows with the length of a run. Each stack has one row of totals, with a copy of
//! them for each [`Moment`] and for each of a fixed number of samples. No sum of rows is stored, so
//! what a reader adds up is consistent, even if the process was killed in the middle of a change.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::table::Table;

/// How many distinct stacks one process can have counted apart.
pub const MOST_STACKS: usize = 32768;
pub const MOST_DEVICES: usize = 64;
pub const SAMPLES: usize = 128;
/// Beyond the stacks, there is room for each device's reserves and its rows for the other stacks.
const HOLDERS: usize = MOST_STACKS + 8 * MOST_DEVICES;

/// For each closed sample of a holder's device.
pub type History = [Past; SAMPLES];

/// Nanoseconds on the clock that every time here is read from, which all processes share.
pub fn now() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC)
}

#[inline]
pub fn read_clock(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[repr(C)]
pub struct Memory {
    /// When the process started.
    pub started: AtomicU64,
    /// When it began to tear itself down, or zero. No sample changes after that.
    pub ended: AtomicU64,
    pub devices: Table<Device, MOST_DEVICES>,
    pub holders: Table<Holder, HOLDERS>,
    /// The past of the holder with the same number. It lies apart, so that the holders fill few pages.
    pub histories: Table<History, HOLDERS>,
}

/// A time for which every holder's amount is known. Each keeps only its latest occurrence.
#[derive(Clone, Copy)]
pub enum Moment {
    Peak,
    Failure,
    End,
}

impl Moment {
    pub const ALL: [Self; 3] = [Self::Peak, Self::Failure, Self::End];
}

/// A device, or the host's memory that an API has pinned.
#[repr(C)]
pub struct Device {
    /// Texts.
    pub api: AtomicU32,
    pub name: AtomicU32,
    pub is_host: AtomicU32,
    /// Its place among the devices of its API.
    pub number: AtomicU32,
    pub first_allocation: AtomicU64,
    pub last_allocation: AtomicU64,
    /// The most that was ever taken from the driver, with the idle parts of pools.
    pub most_taken: AtomicU64,
    pub moments: [Occurrence; 3],
    /// The size and the packed `Site` of the last request that failed.
    pub failed_bytes: AtomicU64,
    pub failed_site: AtomicU64,
    pub reading: Reading,
    pub samples: [Sample; SAMPLES],
}

#[repr(C)]
pub struct Occurrence {
    /// How often the moment has come.
    pub count: AtomicU64,
    pub time: AtomicU64,
}

impl Device {
    /// Declares that `moment` is now. It takes no lock, and no time for each holder: a holder copies
    /// its amount when it next changes.
    pub fn mark(&self, moment: Moment, time: u64) {
        let occurrence = &self.moments[moment as usize];
        occurrence.time.store(time, Relaxed);
        occurrence.count.store(occurrence.count.load(Relaxed) + 1, Relaxed);
    }
}

/// What the driver last said of the whole device, and what the process had taken from it then.
#[repr(C)]
pub struct Reading {
    pub time: AtomicU64,
    pub used: AtomicU64,
    pub capacity: AtomicU64,
    /// In the driver's own pool.
    pub idle: AtomicU64,
    pub taken: AtomicU64,
}

/// A stretch of the run. The one with the highest `order` is still open.
#[repr(C)]
pub struct Sample {
    /// Zero in one that is not used.
    pub order: AtomicU64,
    /// When its last change was.
    pub time: AtomicU64,
    /// How many allocations and releases the device had seen by then.
    pub allocations: AtomicU64,
    pub releases: AtomicU64,
    /// The most that was in use during it.
    pub most: AtomicU64,
}

/// The memory that one stack has allocated on one device, or else a pool's reserve.
#[repr(C, align(64))]
pub struct Holder {
    /// A row of the devices. It is written last.
    pub device: AtomicU32,
    /// The `Pool` that the memory comes from.
    pub pool: AtomicU32,
    /// Set if this is all that the pool has taken from the driver, of which its other holders have parts.
    pub is_reserve: AtomicU32,
    /// A packed `Site`. It is zero in a reserve, and for the stacks beyond [`MOST_STACKS`].
    pub site: AtomicU64,
    /// In a reserve, the most that the pool had handed out at once.
    pub most_lent: AtomicU64,
    pub now: Amount,
    copies: [Copied; 3],
    /// The least that it has held during the open sample.
    pub least: AtomicU64,
}

#[repr(C)]
pub struct Amount {
    pub bytes: AtomicU64,
    pub blocks: AtomicU64,
}

#[repr(C)]
struct Copied {
    /// The occurrence of the moment that `amount` is from.
    count: AtomicU64,
    amount: Amount,
}

#[repr(C)]
pub struct Past {
    /// At the sample's end.
    pub bytes: AtomicU64,
    /// The least from the end of the sample before.
    pub least: AtomicU64,
}

impl Holder {
    /// Must come before each change of [`Self::now`].
    #[inline]
    pub fn copy_for_moments(&self, device: &Device) {
        for (copied, occurrence) in self.copies.iter().zip(&device.moments) {
            let count = occurrence.count.load(Relaxed);
            if copied.count.load(Relaxed) != count {
                copied.amount.bytes.store(self.now.bytes.load(Relaxed), Relaxed);
                copied.amount.blocks.store(self.now.blocks.load(Relaxed), Relaxed);
                copied.count.store(count, Relaxed);
            }
        }
    }

    /// What it held at a moment that has come.
    pub fn at(&self, moment: Moment, device: &Device) -> &Amount {
        let copied = &self.copies[moment as usize];
        let count = device.moments[moment as usize].count.load(Relaxed);
        if copied.count.load(Relaxed) == count { &copied.amount } else { &self.now }
    }
}
