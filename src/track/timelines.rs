//! All timelines of a context.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::timeline::Awaited;
use super::{Names, Table, Timeline, lock};
use crate::backend::{Driver, RawQueue};

pub(crate) struct Timelines {
    driver: Arc<dyn Driver>,
    table: Table<Arc<Timeline>>,
    /// How many have a queue. It changes under the lock of `free`.
    open: AtomicUsize,
    /// The numbers of those that have had one.
    free: Mutex<Vec<usize>>,
}

impl Timelines {
    pub(crate) fn new(driver: Arc<dyn Driver>) -> Self {
        Self { driver, table: Table::default(), open: AtomicUsize::new(0), free: Mutex::default() }
    }

    #[inline]
    pub(crate) fn get(&self, number: usize) -> &Arc<Timeline> {
        self.table.get_or_init(number, || Arc::new(Timeline::new(number, self.driver.clone())))
    }

    /// Gives a new queue a timeline.
    pub(crate) fn open(&self, queue: Arc<RawQueue>) -> Arc<Timeline> {
        let mut free = lock(&self.free);
        let open_before = self.open.fetch_add(1, Relaxed);
        let timeline = self.get(free.pop().unwrap_or(open_before));
        drop(free);
        timeline.open(queue);
        timeline.clone()
    }

    /// Takes a drained queue off its timeline, and frees that for another.
    pub(crate) fn close(&self, timeline: &Timeline) {
        timeline.close();
        let mut free = lock(&self.free);
        self.open.fetch_sub(1, Relaxed);
        free.push(timeline.number);
    }

    pub(crate) fn has_several(&self) -> bool {
        self.open.load(Relaxed) > 1
    }

    /// Waits for the stream-ordered frees, whose memory other queues cannot have before they run.
    pub(crate) fn finish_frees(&self) {
        if self.driver.ordered_memory().is_none() {
            return;
        }
        for timeline in self.table.iter().filter(|timeline| !timeline.is_exposed()) {
            // The allocation that follows reports whatever is wrong with the context.
            if let Ok(Awaited::Mark(mark)) = timeline.awaited(timeline.issued()) {
                let _ = self.driver.wait(mark.event());
            }
        }
    }

    /// The launches that are not known to have ended, for the message of a fault.
    pub(crate) fn unfinished_launches(&self, names: &Names) -> Vec<String> {
        let mut launches = Vec::new();
        for timeline in self.table.iter() {
            timeline.describe_unfinished(names, &mut launches);
        }
        launches
    }
}
