//! Giving the caches' memory back: on request, and when an allocation fails.
//!
//! A block that leaves a cache becomes a node that nobody holds. So it is released as a dropped
//! buffer is: on a thread of the library, after its work, and within any deadline.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use lastcall_shutdown::{Drain, Failure, Graph, Resource, fork_generation};

use crate::base::handle;
use crate::device::shared::Shared;
use crate::track::{Block, Eviction, lock};
use crate::{Error, Result};

/// The contexts of all runtimes, since those on one card compete for its memory.
static CONTEXTS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());
/// The fork generation in which they were opened. Drivers work in only one.
static GENERATION: AtomicU32 = AtomicU32::new(u32::MAX);

pub(crate) fn register(shared: &Arc<Shared>) {
    GENERATION.store(fork_generation(), Relaxed);
    let mut contexts = lock(&CONTEXTS);
    contexts.retain(|context| context.strong_count() > 0);
    contexts.push(Arc::downgrade(shared));
}

fn contexts() -> Vec<Arc<Shared>> {
    // A forked child may have inherited the lock.
    if GENERATION.load(Relaxed) != fork_generation() {
        return Vec::new();
    }
    lock(&CONTEXTS).iter().filter_map(Weak::upgrade).collect()
}

/// Empties the caches of a runtime's contexts, and waits for all that is dropped to be released.
pub(crate) fn collect(graph: &Graph) -> bool {
    for context in contexts().iter().filter(|context| context.graph == *graph) {
        evict(context, Eviction::All);
    }
    graph.collect()
}

/// Allocates, and if memory is short, makes room and tries once more. `attempt` is told whether it
/// is the first. The room is made on the context's card, or everywhere if the memory `is_on_host`.
#[inline]
pub(crate) fn with_retry<T>(
    shared: &Shared,
    action: &'static str,
    bytes: usize,
    is_on_host: bool,
    mut attempt: impl FnMut(bool) -> Result<T>,
) -> Result<T> {
    let mut is_first = true;
    loop {
        match attempt(is_first) {
            Err(Error::OutOfMemory { .. }) if is_first => make_room(shared, is_on_host),
            Err(Error::OutOfMemory { .. }) if is_on_host => {
                return Err(Error::out_of_host_memory(bytes));
            }
            Err(Error::OutOfMemory { .. }) => return Err(shared.out_of_memory(action, bytes, None)),
            result => return result,
        }
        is_first = false;
    }
}

#[cold]
fn make_room(shared: &Shared, is_on_host: bool) {
    let group = (!is_on_host).then(|| shared.device.memory_group());
    let mut graphs = vec![shared.graph.clone()];
    for context in contexts() {
        let competes = group.is_none_or(|group| group == context.device.memory_group());
        if competes && evict(&context, Eviction::All) && !graphs.contains(&context.graph) {
            graphs.push(context.graph.clone());
        }
    }
    for graph in graphs {
        graph.collect_group(group);
    }
    shared.timelines.finish_frees();
}

/// Starts the release of cached blocks, and says if there were any. The caller needs no pass.
#[cold]
pub(crate) fn evict(shared: &Arc<Shared>, which: Eviction) -> bool {
    if shared.cache.held() == 0 {
        return false;
    }
    // If either step is refused, the context is on its way out, and takes its blocks with it.
    let Ok(anchor) = shared.graph.insert(shared.child("eviction").watcher(), Anchor) else {
        return false;
    };
    let Ok(_pass) = anchor.enter() else { return false };
    for block in shared.cache.evict(which) {
        let spec = shared.child("cached memory").bytes(block.class.unwrap_or(0) as u64);
        if let Err(refused) = shared.graph.insert(spec, Evicted { shared: shared.clone(), block }) {
            shared.cache.restore(refused.resource.block);
        }
    }
    true
}

/// Frees what a context holds for itself, once all that was in it is released.
pub(crate) fn release_all(shared: &Shared) {
    for block in shared.cache.evict(Eviction::All).into_iter().filter_map(Arc::into_inner) {
        shared.driver.keep_failure(block.free(&*shared.driver));
    }
    shared.free_survivors();
    // After a fault the queues count as drained, but OpenCL may still run a copy.
    if shared.fault().is_none() || shared.driver.stops_at_fault() {
        for chunk in shared.staging.take_all() {
            shared.driver.keep_failure(chunk.release());
        }
    }
}

/// A child of the context, whose pass keeps that from being released.
struct Anchor;

impl Resource for Anchor {
    fn release(self) -> Result<(), Failure> {
        Ok(())
    }

    fn release_in_place(&mut self) -> bool {
        true
    }
}

struct Evicted {
    shared: Arc<Shared>,
    block: Arc<Block>,
}

impl Resource for Evicted {
    fn drain(&self) -> Result<Drain, Failure> {
        self.shared.drain(&self.block.usage)
    }

    fn release(self) -> Result<(), Failure> {
        self.shared.released(handle::unshare(self.block)?.free(&*self.shared.driver))
    }
}
