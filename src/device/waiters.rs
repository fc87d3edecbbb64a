//! The callbacks and futures that wait for the events of one queue.
//!
//! They are kept in the queue's order, so a poll asks the driver about the first alone.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use lastcall_shutdown::{Completion, Drain};

use crate::Result;
use crate::track::{Mark, lock};

pub(crate) struct Waiter {
    pub(crate) mark: Arc<Mark>,
    pub(crate) completion: Completion<Result<()>>,
    /// The future that this is for. Once that is dropped, nobody wants the outcome.
    pub(crate) future: Option<Weak<dyn Send + Sync>>,
}

#[derive(Default)]
pub(crate) struct Waiters(Mutex<State>);

/// A waiter is dropped outside the lock, since that calls the driver and the graph.
#[derive(Default)]
struct State {
    /// By the mark's serial, and then by arrival.
    waiting: BTreeMap<(u64, u64), Waiter>,
    arrivals: u64,
    is_served: bool,
}

impl Waiters {
    /// Returns whether nobody serves them yet. The caller must then see to it, or cancel them.
    pub(crate) fn add(&self, waiter: Waiter) -> bool {
        let mut state = lock(&self.0);
        state.arrivals += 1;
        let key = (waiter.mark.serial, state.arrivals);
        state.waiting.insert(key, waiter);
        !std::mem::replace(&mut state.is_served, true)
    }

    /// Ends them all with no outcome.
    pub(crate) fn cancel(&self) {
        let cancelled = std::mem::take(&mut *lock(&self.0));
        drop(cancelled);
    }

    /// Ends those whose marks have completed or failed. After `Done`, nobody serves them.
    pub(crate) fn serve(&self, poll: impl Fn(&Mark) -> Result<bool>) -> Drain {
        loop {
            let mut state = lock(&self.0);
            let Some((key, first)) = state.waiting.pop_first() else {
                state.is_served = false;
                return Drain::Done;
            };
            drop(state);
            if first.future.as_ref().is_some_and(|future| future.strong_count() == 0) {
                continue;
            }
            match poll(&first.mark) {
                Ok(false) => {
                    lock(&self.0).waiting.insert(key, first);
                    return Drain::Pending;
                }
                outcome => first.completion.complete(outcome.map(drop)),
            }
        }
    }
}
