//! The ids that the library gives out.
//!
//! An id is its own generation: it comes from a counter that never repeats, not even across
//! `fork`. A forked child leaks its parent's registry, whose locks may be held for good, and knows
//! an inherited id by its age. No lock here is held while an entry is used or dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use lastcall_shutdown::__private::ForkLocal;
use lastcall_shutdown::{Refusal, pin_image};

use crate::entry::{Entry, lock};
use crate::error::{Error, Result, Status, export};

/// Above any small number, and any pointer, that is passed by mistake.
const FIRST_ID: u64 = 1 << 60;
/// Threads that enter different objects seldom share a lock.
const SHARDS: usize = 32;

static NEXT_ID: AtomicU64 = AtomicU64::new(FIRST_ID);
static REGISTRY: ForkLocal<Registry> = ForkLocal::new();

type Shard = BTreeMap<u64, Arc<Entry>>;

#[derive(Default)]
struct Registry {
    first_id: u64,
    shards: [Mutex<Shard>; SHARDS],
    pinned: Mutex<BTreeSet<usize>>,
}

impl Registry {
    fn current() -> &'static Self {
        let fresh = || Self { first_id: NEXT_ID.load(Ordering::Relaxed), ..Self::default() };
        REGISTRY.get_or_init(fresh)
    }

    fn shard(&self, id: u64) -> MutexGuard<'_, Shard> {
        lock(&self.shards[(id % SHARDS as u64) as usize])
    }
}

pub(crate) fn insert(entry: Entry) -> u64 {
    let registry = Registry::current();
    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    registry.shard(id).insert(id, Arc::new(entry));
    id
}

pub(crate) fn get(id: u64) -> Result<Arc<Entry>> {
    find(id, |shard| shard.get(&id).cloned())
}

pub(crate) fn remove(id: u64) -> Result<Arc<Entry>> {
    find(id, |shard| shard.remove(&id))
}

fn find(id: u64, pick: impl FnOnce(&mut Shard) -> Option<Arc<Entry>>) -> Result<Arc<Entry>> {
    let invalid = |why| Error::new(Status::InvalidId, format_args!("the id {id:#x} {why}"));
    if !(FIRST_ID..NEXT_ID.load(Ordering::Relaxed)).contains(&id) {
        return Err(invalid("was never given out"));
    }
    let registry = Registry::current();
    if id < registry.first_id {
        return Err(Refusal::INHERITED.into());
    }
    pick(&mut registry.shard(id)).ok_or_else(|| invalid("was given back already"))
}

/// Keeps the image that holds a function mapped. Pinning takes the dynamic loader's lock, so it
/// is done once for each function.
pub(crate) fn pin(function: usize) {
    let pinned = &Registry::current().pinned;
    if !lock(pinned).contains(&function) {
        pin_image(function);
        lock(pinned).insert(function);
    }
}

#[unsafe(no_mangle)]
extern "C" fn lastcall_drop(id: u64) -> Status {
    export("lastcall_drop", || {
        if let Entry::Callback(callback) = &*remove(id)? {
            callback.post(Status::Released, 0);
        }
        Ok(())
    })
}
