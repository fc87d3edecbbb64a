//! Jobs for a host whose code may not run on the library's threads.
//!
//! They wait here until the host polls. It is woken once per batch, and never after shutdown.

use std::collections::VecDeque;
use std::time::Instant;

use super::catch::catch;
use super::pool::{Executor, Job};
use super::sync::{Mutex, ThreadId};
use crate::settings::Wake;

pub(crate) struct Host {
    executor: &'static Executor,
    wake: Wake,
    state: Mutex<State>,
}

struct State {
    jobs: VecDeque<Job>,
    /// The thread that polled last, or else the one that made the graph.
    thread: ThreadId,
    /// A wake-up was sent, and no poll has begun since.
    is_woken: bool,
    /// How many threads are inside the wake-up function.
    waking: usize,
    is_closed: bool,
}

impl Host {
    pub(crate) fn new(executor: &'static Executor, wake: Wake) -> Self {
        let state = State {
            jobs: VecDeque::new(),
            thread: ThreadId::current(),
            is_woken: false,
            waking: 0,
            is_closed: false,
        };
        Self { executor, wake, state: Mutex::new(state) }
    }

    /// Whether the host can no longer be counted on: during exit it may have been finalized.
    pub(crate) fn is_gone(&self) -> bool {
        self.executor.exit.has_begun()
    }

    pub(crate) fn post(&self, job: Job) {
        let mut state = self.state.lock();
        state.jobs.push_back(job);
        if !state.is_closed && !state.is_woken && !self.is_gone() {
            state.is_woken = true;
            state.waking += 1;
            drop(state);
            let _ = catch("the wake-up", || (self.wake.0)());
            self.state.lock().waking -= 1;
        }
        self.executor.notify.notify_all();
    }

    /// Runs the jobs that wait now. Those posted meanwhile get a wake-up of their own.
    pub(crate) fn poll(&self) -> bool {
        let waiting = {
            let mut state = self.state.lock();
            state.thread = ThreadId::current();
            state.is_woken = false;
            state.jobs.len()
        };
        for _ in 0..waiting {
            let Some(job) = self.state.lock().jobs.pop_front() else { break };
            job();
        }
        waiting > 0
    }

    /// Polls on behalf of a host that is itself waiting for shutdown, and so could not otherwise.
    pub(crate) fn poll_if_current(&self) {
        if !self.is_gone() && self.state.lock().thread == ThreadId::current() {
            self.poll();
        }
    }

    /// Ends the wake-ups, and waits until `limit` for one that is being sent.
    pub(crate) fn close(&self, limit: Instant) {
        self.state.lock().is_closed = true;
        self.executor.notify.wait_until(Some(limit), || self.state.lock().waking == 0);
    }

    pub(crate) fn has_jobs(&self) -> bool {
        !self.state.lock().jobs.is_empty()
    }
}
