//! Pinned memory of the context's own, which holds the host's data until its copy has run.
//!
//! It comes in chunks. Uploads take one stretch of the newest after another, and a chunk starts
//! anew once all copies from it have ended. The context's node owns the chunks.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use super::{Timelines, Usage, lock};
use crate::backend::HostMemory;

pub(crate) const CHUNK_BYTES: usize = 4 << 20;
/// Threads that find no room at the same time may each add one more.
const MOST_CHUNKS: usize = 64;
const ALIGNMENT: usize = 64;

#[derive(Default)]
pub(crate) struct Staging(Mutex<State>);

#[derive(Default)]
struct State {
    /// The last is being filled.
    chunks: VecDeque<Arc<Chunk>>,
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
    pub(crate) fn reserve(&self, timelines: &Timelines, bytes: usize) -> Result<Stretch, Shortage> {
        let mut state = lock(&self.0);
        if state.chunks.is_empty() || state.filled + bytes > CHUNK_BYTES {
            // `get_mut` shows that no stretch is left, and that their uses are visible.
            let is_idle = |chunk: &mut Arc<Chunk>| {
                Arc::get_mut(chunk).is_some_and(|chunk| chunk.usage.has_ended(timelines, None))
            };
            let Some(idle) = state.chunks.iter_mut().position(is_idle) else {
                let has_room = state.chunks.len() < MOST_CHUNKS;
                return Err(if has_room { Shortage::NeedsChunk } else { Shortage::AllBusy });
            };
            let chunk = state.chunks.remove(idle);
            state.chunks.extend(chunk);
            state.filled = 0;
        }
        let chunk = state.chunks.back().ok_or(Shortage::NeedsChunk)?.clone();
        let offset = state.filled;
        state.filled = (offset + bytes).next_multiple_of(ALIGNMENT);
        Ok(Stretch { chunk, offset })
    }

    /// `memory` has [`CHUNK_BYTES`].
    pub(crate) fn add(&self, memory: Box<dyn HostMemory>) {
        let mut state = lock(&self.0);
        state.chunks.push_back(Arc::new(Chunk { memory, usage: Usage::default() }));
        state.filled = 0;
    }

    /// For the context's release, when no stretch is left.
    pub(crate) fn take_all(&self) -> impl Iterator<Item = Box<dyn HostMemory>> {
        let chunks = std::mem::take(&mut lock(&self.0).chunks);
        chunks.into_iter().filter_map(Arc::into_inner).map(|chunk| chunk.memory)
    }
}
