//! OpenCL events that are held in order to ask later whether their commands have finished.
//!
//! Finished ones are let go in batches, so their number follows the work in flight, and no step here
//! takes longer for what waits in another queue. An event stays listed while a thread asks about it,
//! so a drain on another thread misses none. The driver is never called under the lock, since a
//! release can run a callback of the program's.
//!
//! An event keeps its queue and context alive, and on some drivers its buffers. So once the program
//! has released such an object, the events that may hold it are *parting*: each has a callback of
//! ours, which lets go of it as soon as its command has finished.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::{Arc, Mutex};

use super::kinds::API;
use crate::probe::lock::lock;
use crate::probe::model::{Note, own_call};

const SMALLEST_BATCH: usize = 32;

static HELD: Mutex<Held> = Mutex::new(Held {
    steady: BTreeMap::new(),
    parting: BTreeMap::new(),
    keys: BTreeMap::new(),
    next_serial: 0,
    survivors: 0,
});

/// A queue, and a serial number that tells the order in which events were added.
type Key = (usize, u64);

struct Held {
    steady: BTreeMap<Key, Arc<Event>>,
    parting: BTreeMap<Key, Arc<Event>>,
    /// By the event's handle.
    keys: BTreeMap<usize, Key>,
    next_serial: u64,
    /// The fewest steady events that there have been since the last batch.
    survivors: usize,
}

/// Owns one reference to an event.
pub struct Event {
    pub handle: usize,
    pub queue: usize,
    pub note: Option<Note>,
}

impl Event {
    fn is_unfinished(&self) -> bool {
        const EXECUTION_STATUS: usize = 0x11d3;
        let mut status = 0i32;
        own_call!(API, "clGetEventInfo", self.handle, EXECUTION_STATUS, 4, &raw mut status, 0);
        status > 0
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        own_call!(API, "clReleaseEvent", self.handle);
    }
}

impl Held {
    fn remove(&mut self, handle: usize) -> Option<Arc<Event>> {
        let key = self.keys.remove(&handle)?;
        let event = self.steady.remove(&key).or_else(|| self.parting.remove(&key));
        self.survivors = self.survivors.min(self.steady.len());
        event
    }

    fn within(&self, keys: impl RangeBounds<Key> + Clone) -> Vec<Arc<Event>> {
        let all = self.steady.range(keys.clone()).chain(self.parting.range(keys));
        all.map(|(_, event)| event.clone()).collect()
    }
}

pub fn hold(event: Event) {
    let mut held = lock(&HELD);
    let key = (event.queue, held.next_serial);
    held.next_serial += 1;
    held.keys.insert(event.handle, key);
    held.steady.insert(key, Arc::new(event));
    if held.steady.len() >= SMALLEST_BATCH.max(2 * held.survivors) {
        held.survivors = held.steady.len();
        drop(held);
        keep_unfinished(steady(..));
    }
}

/// The serial number that the next event will get.
pub fn next_serial() -> u64 {
    lock(&HELD).next_serial
}

fn steady(keys: impl RangeBounds<Key>) -> Vec<Arc<Event>> {
    lock(&HELD).steady.range(keys).map(|(_, event)| event.clone()).collect()
}

pub fn all() -> Vec<Arc<Event>> {
    lock(&HELD).within(..)
}

/// Lets go of those of `events` that have finished, and returns the others.
pub fn keep_unfinished(mut events: Vec<Arc<Event>>) -> Vec<Arc<Event>> {
    for finished in events.extract_if(.., |event| !event.is_unfinished()) {
        let_go(finished.handle);
    }
    events
}

/// Lets go of finished events now, if that is cheap.
pub fn tidy() {
    if lock(&HELD).steady.len() < 2 * SMALLEST_BATCH {
        keep_unfinished(steady(..));
    }
}

/// Lets go of the event with this handle, if it is held.
pub fn let_go(handle: usize) {
    let event = lock(&HELD).remove(handle);
    drop(event);
}

/// Lets go of the events of `queue` that came before this serial number.
pub fn let_go_before(queue: usize, serial: u64) {
    let events = lock(&HELD).within((queue, 0)..(queue, serial));
    for event in events {
        let_go(event.handle);
    }
}

/// Has the events of this queue, or of all, be let go as soon as each has finished.
pub fn part_with(queue: Option<usize>) {
    const COMPLETE: usize = 0;
    extern "C" fn finished(handle: usize, _status: i32, _data: usize) {
        // A call of ours must not be what meets a driver that is shutting down.
        if !API.is_ending.get() {
            let_go(handle);
        }
    }
    let keys = (queue.unwrap_or(0), 0)..=(queue.unwrap_or(usize::MAX), u64::MAX);
    for event in keep_unfinished(steady(keys)) {
        let mut held = lock(&HELD);
        let key = held.keys.get(&event.handle).copied();
        let Some((key, listed)) = key.and_then(|key| held.steady.remove_entry(&key)) else {
            continue;
        };
        held.parting.insert(key, listed);
        held.survivors = held.survivors.min(held.steady.len());
        drop(held);
        own_call!(API, "clSetEventCallback", event.handle, COMPLETE, finished as *const (), 0);
    }
}
