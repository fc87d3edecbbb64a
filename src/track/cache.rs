//! Blocks of device memory that were dropped, kept for the next allocation of their size.
//!
//! A block goes back to the timeline that allocated it, and only that one reuses it. Its own
//! unfinished uses then come first by the queue's order. Those of other queues must have ended, so
//! an allocation never makes one queue wait for another.
//!
//! The context's node owns the blocks. At its release all its queues have finished, so all are idle.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use super::mappings::Mappings;
use super::observer;
use super::sub_buffers::SubBuffers;
use super::{Table, Timeline, Timelines, Usage, lock};
use crate::backend::{Driver, RawMemory, Result};

const SMALLEST_CLASS: usize = 512;
/// This many sizes lie between two powers of two, so rounding up wastes an eighth at most.
const CLASSES_PER_DOUBLING: usize = 8;
/// This bounds the number of small blocks, which the limit in bytes hardly does.
const MOST_OF_A_SIZE: usize = 1024;
/// How many blocks an allocation looks at before it gives up.
const CANDIDATES: usize = 2;

/// A buffer's memory, and all that outlives the buffer with it.
#[derive(Default)]
pub(crate) struct Block {
    /// Drivers have no empty allocation.
    pub(crate) raw: Option<RawMemory>,
    pub(crate) usage: Usage,
    pub(crate) sub_buffers: SubBuffers,
    pub(crate) mappings: Mappings,
    /// The timeline that allocated it, unless the host did.
    pub(crate) home: Option<usize>,
    /// Its size, if that is one that the cache keeps.
    pub(crate) class: Option<usize>,
}

impl Block {
    pub(crate) fn new(raw: Option<RawMemory>) -> Self {
        Self { raw, ..Self::default() }
    }

    /// No work may be using it.
    pub(crate) fn free(self, driver: &dyn Driver) -> Result<()> {
        let sub_buffers = self.sub_buffers.release(driver);
        self.raw.map_or(Ok(()), |raw| driver.free(raw)).and(sub_buffers)
    }
}

pub(crate) struct Cache {
    limit: AtomicUsize,
    held: AtomicUsize,
    /// A block was turned away for lack of room.
    has_overflowed: AtomicBool,
    shelves: Table<Shelf>,
}

/// One timeline's blocks, by the [rank] of their size.
#[derive(Default)]
#[repr(align(128))]
struct Shelf(Mutex<Vec<Bin>>);

#[derive(Default)]
struct Bin {
    /// Those that only their own queue has used come first, and then the others, oldest first.
    blocks: VecDeque<Arc<Block>>,
    /// An allocation has looked here since the last eviction.
    is_wanted: bool,
}

/// Which blocks to take out of the cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Eviction {
    All,
    /// Those of the sizes that nobody has asked for since the last time.
    Unwanted,
}

/// Numbers the classes from the smallest up, with a few gaps. Blocks that have none get 0.
#[inline]
fn rank(class: usize) -> usize {
    let Some(doublings) = (class / SMALLEST_CLASS).checked_ilog2() else { return 0 };
    let step = class >> (class.ilog2() - CLASSES_PER_DOUBLING.ilog2());
    1 + doublings as usize * CLASSES_PER_DOUBLING + step % CLASSES_PER_DOUBLING
}

#[inline]
fn bin(shelf: &mut Vec<Bin>, class: usize) -> &mut Bin {
    let rank = rank(class);
    if shelf.len() <= rank {
        shelf.resize_with(rank + 1, Bin::default);
    }
    &mut shelf[rank]
}

impl Cache {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit: AtomicUsize::new(limit),
            held: AtomicUsize::new(0),
            has_overflowed: AtomicBool::new(false),
            shelves: Table::default(),
        }
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    pub(crate) fn set_limit(&self, bytes: usize) {
        self.limit.store(bytes, Relaxed);
    }

    pub(crate) fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    /// Whether a block was turned away since the last call.
    pub(crate) fn take_overflow(&self) -> bool {
        self.has_overflowed.swap(false, Relaxed)
    }

    /// The size to allocate for `bytes` so that the block can be kept, unless it is too large.
    #[inline]
    pub(crate) fn class_of(&self, bytes: usize) -> Option<usize> {
        let step = (1 << bytes.checked_ilog2()?) / CLASSES_PER_DOUBLING;
        // The step is a power of two, which spares a division.
        let class = ((bytes - 1) | (step.max(SMALLEST_CLASS) - 1)).checked_add(1)?;
        (class <= self.limit()).then_some(class)
    }

    #[inline]
    fn shelf(&self, timeline: usize) -> &Mutex<Vec<Bin>> {
        &self.shelves.get_or_init(timeline, Shelf::default).0
    }

    /// Takes a block that a command on `timeline` may write at once.
    #[inline]
    pub(crate) fn take(
        &self,
        timelines: &Timelines,
        timeline: &Timeline,
        class: usize,
    ) -> Option<Arc<Block>> {
        let mut busy = None;
        for _ in 0..CANDIDATES {
            let mut shelf = lock(self.shelf(timeline.number));
            let bin = bin(&mut shelf, class);
            bin.is_wanted = true;
            let block = bin.blocks.pop_front();
            if let Some(busy) = busy.take() {
                bin.blocks.push_back(busy);
            }
            drop(shelf);

            let block = block?;
            if block.usage.has_ended(timelines, Some(timeline.number)) {
                self.held.fetch_sub(class, Relaxed);
                block.usage.renew(timeline);
                observer::tell(block.raw.as_ref(), false);
                return Some(block);
            }
            busy = Some(block);
        }
        bin(&mut lock(self.shelf(timeline.number)), class).blocks.extend(busy);
        None
    }

    /// Keeps a block, or hands it back. It calls no driver.
    #[inline]
    pub(crate) fn put(&self, block: Arc<Block>) -> Result<(), Arc<Block>> {
        let (Some(home), Some(class)) = (block.home, block.class) else { return Err(block) };
        // The user's own work may be using it, the next buffer has other ranges, or a mapping of
        // it was forgotten.
        if block.usage.is_open(home) || !block.sub_buffers.is_empty() || !block.mappings.is_idle() {
            return Err(block);
        }
        let mut shelf = lock(self.shelf(home));
        let blocks = &mut bin(&mut shelf, class).blocks;
        if blocks.len() >= MOST_OF_A_SIZE {
            return Err(block);
        }
        let add = |held: usize| held.checked_add(class).filter(|&held| held <= self.limit());
        if self.held.fetch_update(Relaxed, Relaxed, add).is_err() {
            self.has_overflowed.store(true, Relaxed);
            return Err(block);
        }
        observer::tell(block.raw.as_ref(), true);
        if block.usage.is_confined_to(home) {
            blocks.push_front(block);
        } else {
            blocks.push_back(block);
        }
        Ok(())
    }

    /// Takes blocks out. Work may still be using them.
    pub(crate) fn evict(&self, which: Eviction) -> Vec<Arc<Block>> {
        let mut evicted = Vec::new();
        for shelf in self.shelves.iter() {
            for bin in lock(&shelf.0).iter_mut() {
                if !std::mem::take(&mut bin.is_wanted) || which == Eviction::All {
                    evicted.extend(std::mem::take(&mut bin.blocks));
                }
            }
        }
        self.held.fetch_sub(evicted.iter().filter_map(|block| block.class).sum(), Relaxed);
        evicted
    }

    /// Keeps a block that a closing context can make no node for, whatever the limit.
    pub(crate) fn restore(&self, block: Arc<Block>) {
        let (home, class) = block.home.zip(block.class).unwrap_or_default();
        self.held.fetch_add(class, Relaxed);
        bin(&mut lock(self.shelf(home)), class).blocks.push_back(block);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_classes_share_a_bin() {
        let cache = Cache::new(usize::MAX);
        let mut class = SMALLEST_CLASS;
        while let Some(next) = cache.class_of(class + 1) {
            assert!(next > class && rank(next) > rank(class), "{class} and {next}");
            class = next;
        }
        assert!(class > usize::MAX / 2);
    }
}
