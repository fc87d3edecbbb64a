//! A queue of callbacks, of which one runs at a time.
//!
//! A callback moves from `waiting` to `ready`, and is then taken by the runner. Each move is made
//! under the queue's lock, so it runs exactly once.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use super::pressure::Pressure;
use crate::exec::Job;
use crate::gate::Record;

#[derive(Default)]
enum Runner {
    #[default]
    None,
    /// A job was dispatched, and has not begun.
    Dispatched,
    On(&'static Record),
}

#[derive(Default)]
pub(super) struct CallbackQueue {
    next_key: u64,
    waiting: BTreeMap<u64, Job>,
    ready: VecDeque<Job>,
    pub(super) pressure: Pressure,
    runner: Runner,
    /// How many callbacks have begun. It wraps.
    pub(super) begun: usize,
    is_closed: bool,
}

impl CallbackQueue {
    /// Adds a callback that waits, or hands it back if the queue is closed.
    pub(super) fn add(&mut self, callback: Job) -> Result<u64, Job> {
        if self.is_closed {
            return Err(callback);
        }
        self.next_key += 1;
        self.waiting.insert(self.next_key, callback);
        Ok(self.next_key)
    }

    pub(super) fn make_ready(&mut self, key: u64) {
        if let Some(callback) = self.waiting.remove(&key) {
            self.ready.push_back(callback);
            self.pressure.add(1);
        }
    }

    /// Refuses new callbacks, and makes those that still wait ready.
    pub(super) fn close(&mut self) {
        self.is_closed = true;
        self.pressure.add(self.waiting.len() as u64);
        self.ready.extend(mem::take(&mut self.waiting).into_values());
    }

    /// Returns whether the caller must dispatch a runner. One that called `exit` is replaced.
    pub(super) fn needs_runner(&mut self) -> bool {
        let has_runner = matches!(self.runner, Runner::Dispatched) || self.is_running();
        let is_needed = !self.ready.is_empty() && !has_runner;
        if is_needed {
            self.runner = Runner::Dispatched;
        }
        is_needed
    }

    /// Makes `record`'s thread the runner, and returns how many callbacks it should take.
    pub(super) fn begin_batch(&mut self, record: &'static Record) -> usize {
        self.runner = Runner::On(record);
        self.ready.len()
    }

    pub(super) fn take(&mut self) -> Option<Job> {
        let callback = self.ready.pop_front()?;
        // There is one runner, so it has finished the callback before.
        self.pressure.take(1);
        self.pressure.finish(1);
        self.begun = self.begun.wrapping_add(1);
        Some(callback)
    }

    pub(super) fn end_batch(&mut self) {
        self.runner = Runner::None;
    }

    /// The callbacks that are ready, and the one that runs unless it will never return.
    pub(super) fn unfinished(&self) -> usize {
        self.ready.len() + usize::from(self.is_running())
    }

    fn is_running(&self) -> bool {
        matches!(self.runner, Runner::On(record) if !record.is_exiting())
    }
}
