//! OpenCL events that are held in order to ask later whether their commands have finished.
//!
//! Finished ones are let go in batches, so their number follows the work in flight. An event stays
//! on the list while a thread asks about it, so a drain on another thread misses none. The driver is
//! never called under the lock, since a release can run a callback of the program's.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::probe::api::Note;
use crate::probe::api::functions::own_call;
use lastcall_protect::inject::lock;

const SMALLEST_BATCH: usize = 32;

/// Owns one reference to an event.
pub struct Event {
    pub handle: usize,
    pub queue: usize,
    pub note: Option<Note>,
}

impl Event {
    pub fn is_unfinished(&self) -> bool {
        const EXECUTION_STATUS: usize = 0x11d3;
        let mut status = 0i32;
        own_call!(OpenCl, "clGetEventInfo", self.handle, EXECUTION_STATUS, 4, &raw mut status, 0);
        status > 0
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        own_call!(OpenCl, "clReleaseEvent", self.handle);
    }
}

pub struct Events(Mutex<Held>);

struct Held {
    /// By the order in which they were added.
    events: BTreeMap<u64, Arc<Event>>,
    next: u64,
    /// How many were unfinished when last asked.
    survivors: usize,
}

impl Events {
    pub const fn new() -> Self {
        Self(Mutex::new(Held { events: BTreeMap::new(), next: 0, survivors: 0 }))
    }

    pub fn hold(&self, event: Event) {
        let mut held = lock(&self.0);
        let serial = held.next;
        held.next += 1;
        held.events.insert(serial, Arc::new(event));
        let is_batch_full = held.events.len() >= SMALLEST_BATCH.max(2 * held.survivors);
        drop(held);
        if is_batch_full {
            self.unfinished();
        }
    }

    /// The serial number that the next event will get.
    pub fn next_serial(&self) -> u64 {
        lock(&self.0).next
    }

    /// Lets go of finished events now, if that is cheap: an event keeps its queue and context alive.
    pub fn tidy(&self) {
        if lock(&self.0).survivors < SMALLEST_BATCH {
            self.unfinished();
        }
    }

    /// Lets go of the finished events, and returns the others.
    pub fn unfinished(&self) -> Vec<Arc<Event>> {
        self.keep(|_, event| event.is_unfinished())
    }

    /// Lets go of the events that `is_wanted` rejects, and returns the others.
    pub fn keep(&self, is_wanted: impl Fn(u64, &Event) -> bool) -> Vec<Arc<Event>> {
        let all = lock(&self.0).events.clone();
        let (kept, unwanted): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|(serial, event)| is_wanted(*serial, event));
        let mut held = lock(&self.0);
        for (serial, _) in &unwanted {
            held.events.remove(serial);
        }
        held.survivors = kept.len();
        drop(held);
        kept.into_iter().map(|(_, event)| event).collect()
    }

    /// Lets go of the event with this handle, if it is held.
    pub fn let_go(&self, handle: usize) {
        let mut held = lock(&self.0);
        let found = held.events.iter().rfind(|(_, event)| event.handle == handle);
        let event = found.map(|(&serial, _)| serial).and_then(|serial| held.events.remove(&serial));
        drop(held);
        drop(event);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The drain may look at the list while another thread is asking the driver about its events.
    #[test]
    fn event_stays_listed_while_it_is_asked_about() {
        let events = Events::new();
        events.hold(Event { handle: 1, queue: 2, note: None });
        let kept = events.keep(|_, _| events.keep(|_, _| true).len() == 1);
        assert_eq!(kept.len(), 1);
    }
}
