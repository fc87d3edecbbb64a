//! Pinned memory of the context's own, which holds the host's data until its copy has run.
//!
//! It comes in chunks. A queue's uploads take one stretch of a chunk after another, and the chunk
//! starts anew, for any queue, once all copies from it have ended. No two queues fill one chunk, so
//! one that is held up keeps only its own busy. The context's node owns the chunks.

use std::sync::{Arc, Mutex};

use super::{Timeline, Timelines, Usage, lock};
use crate::backend::HostMemory;

pub(crate) const CHUNK_BYTES: usize = 4 << 20;
/// A queue that has this much on its way gets no further chunk.
const MOST_BYTES: usize = 256 << 20;
const ALIGNMENT: usize = 64;

/// A queue's chunks are in the order in which it took them.
#[derive(Default)]
pub(crate) struct Staging(Mutex<Vec<Slot>>);

struct Slot {
    chunk: Arc<Chunk>,
    timeline: usize,
    filled: usize,
}

struct Chunk {
    memory: Box<dyn HostMemory>,
    usage: Usage,
}

/// A stretch of a chunk, which is its holder's alone. A copy from it is noted before it is dropped.
pub(crate) struct Stretch {
    chunk: Arc<Chunk>,
    offset: usize,
}

impl Stretch {
    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.chunk.memory.as_ptr().wrapping_add(self.offset)
    }

    pub(crate) fn usage(&self) -> &Usage {
        &self.chunk.usage
    }
}

/// Why there is no stretch.
pub(crate) enum Shortage {
    /// The caller should [add](Staging::add) one.
    NeedsChunk,
    AllBusy,
}

impl Staging {
    /// `bytes` is at most [`CHUNK_BYTES`].
    pub(crate) fn reserve(
        &self,
        timelines: &Timelines,
        timeline: &Timeline,
        bytes: usize,
    ) -> Result<Stretch, Shortage> {
        let mut slots = lock(&self.0);
        if let Some(slot) = slots.iter_mut().rfind(|slot| slot.timeline == timeline.number) {
            // The start of the chunk is likely to be in the processor's cache still.
            if slot.chunk.usage.has_finished_on(timeline) && slot.is_idle(timelines) {
                slot.filled = 0;
            }
            if slot.filled + bytes <= CHUNK_BYTES {
                return Ok(slot.take(bytes));
            }
        }
        let Some(idle) = slots.iter_mut().position(|slot| slot.is_idle(timelines)) else {
            // Most of the oldest chunk may have arrived, so it does not count.
            let own = slots.iter().filter(|slot| slot.timeline == timeline.number).skip(1);
            let has_room = own.map(|slot| slot.filled).sum::<usize>() < MOST_BYTES;
            return Err(if has_room { Shortage::NeedsChunk } else { Shortage::AllBusy });
        };
        let mut slot = Slot { timeline: timeline.number, filled: 0, ..slots.remove(idle) };
        let stretch = slot.take(bytes);
        slots.push(slot);
        Ok(stretch)
    }

    /// `memory` has [`CHUNK_BYTES`].
    pub(crate) fn add(&self, timeline: &Timeline, memory: Box<dyn HostMemory>) {
        let chunk = Arc::new(Chunk { memory, usage: Usage::default() });
        lock(&self.0).push(Slot { chunk, timeline: timeline.number, filled: 0 });
    }

    /// For the context's release, when no stretch is left.
    pub(crate) fn take_all(&self) -> impl Iterator<Item = Box<dyn HostMemory>> {
        let slots = std::mem::take(&mut *lock(&self.0));
        slots.into_iter().filter_map(|slot| Some(Arc::into_inner(slot.chunk)?.memory))
    }
}

impl Slot {
    /// `get_mut` shows that no stretch is left, and that their uses are visible.
    fn is_idle(&mut self, timelines: &Timelines) -> bool {
        Arc::get_mut(&mut self.chunk).is_some_and(|chunk| chunk.usage.has_ended(timelines, None))
    }

    fn take(&mut self, bytes: usize) -> Stretch {
        let offset = self.filled;
        self.filled = (offset + bytes).next_multiple_of(ALIGNMENT);
        Stretch { chunk: self.chunk.clone(), offset }
    }
}
