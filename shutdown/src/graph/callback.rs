//! Callbacks: each runs exactly once, and never on the thread that completes it.

use std::fmt;
use std::sync::Arc;

use super::callback_queue::CallbackQueue;
use super::shared::Graph;
use crate::exec::sync::{Mutex, MutexGuard};
use crate::exec::{Host, catch};
use crate::gate::{Activity, Refusal};

/// Which of a graph's queues a callback is in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    User,
    /// It only wakes a task. A user's callback, or the host's thread, may be awaiting that task,
    /// so it waits for neither.
    Waker,
}

impl Kind {
    const ALL: [Self; 2] = [Self::User, Self::Waker];
}

/// Where a graph's callbacks stand.
#[derive(Default)]
pub(crate) struct CallbackCounts {
    /// It wraps.
    pub(crate) begun: usize,
    pub(crate) unfinished: usize,
}

impl Graph {
    /// Registers a callback, which runs exactly once: with the value that the [`Completion`] is
    /// given, or with `None` if that is dropped or shutdown comes first.
    ///
    /// Callbacks run one at a time on a thread of the library, or in [`poll`](Self::poll). If they
    /// are piling up on that thread, this waits as [`insert`](Self::insert) does.
    ///
    /// # Errors
    ///
    /// As for [`enter`](Self::enter). The callback is dropped without being run.
    pub fn callback<T: Send + 'static>(
        &self,
        callback: impl FnOnce(Option<T>) + Send + 'static,
    ) -> Result<Completion<T>, Refusal> {
        self.add_callback(Kind::User, callback)
    }

    /// As `callback`, for one that only wakes a task. It runs beside the others, and never in `poll`.
    #[doc(hidden)]
    pub fn waker_callback<T: Send + 'static>(
        &self,
        callback: impl FnOnce(Option<T>) + Send + 'static,
    ) -> Result<Completion<T>, Refusal> {
        self.add_callback(Kind::Waker, callback)
    }

    fn add_callback<T: Send + 'static>(
        &self,
        kind: Kind,
        callback: impl FnOnce(Option<T>) + Send + 'static,
    ) -> Result<Completion<T>, Refusal> {
        let _pass = self.enter()?;
        self.executor().start();
        let value = Arc::new(Mutex::new(None));
        let received = value.clone();
        let job = Box::new(move || {
            let value = received.lock().take();
            callback(value);
        });
        let mut queue = self.queue(kind);
        let added = queue.add(job);
        let debt = if self.host_for(kind).is_none() { queue.pressure.charge(1) } else { None };
        drop(queue);
        let key = added.map_err(|_| Refusal::ShutDown)?;
        if let Some(mut debt) = debt {
            self.pay(|| self.queue(kind).pressure.settle(&mut debt));
        }
        Ok(Completion { graph: self.clone(), kind, key, value })
    }

    /// Refuses new callbacks, and has those that still wait run with `None`.
    pub(crate) fn cancel_callbacks(&self) {
        for kind in Kind::ALL {
            self.update_queue(kind, CallbackQueue::close);
        }
    }

    /// Counts the callbacks, and replaces a runner that has called `exit`.
    pub(crate) fn check_callbacks(&self) -> CallbackCounts {
        let mut counts = CallbackCounts::default();
        for kind in Kind::ALL {
            self.update_queue(kind, |queue| {
                counts.begun = counts.begun.wrapping_add(queue.begun);
                counts.unfinished += queue.unfinished();
            });
        }
        counts
    }

    fn queue(&self, kind: Kind) -> MutexGuard<'_, CallbackQueue> {
        self.callback_queues()[kind as usize].lock()
    }

    fn host_for(&self, kind: Kind) -> Option<&Host> {
        self.host().filter(|_| kind == Kind::User)
    }

    /// Changes a queue, and dispatches a runner if it then needs one.
    fn update_queue(&self, kind: Kind, update: impl FnOnce(&mut CallbackQueue)) {
        let mut queue = self.queue(kind);
        update(&mut queue);
        // A waker is the host's code too, though it may run on any thread.
        let is_barred = kind == Kind::Waker && self.host().is_some_and(Host::is_gone);
        if is_barred || !queue.needs_runner() {
            return;
        }
        drop(queue);
        let graph = self.clone();
        let job = move || graph.run_batch(kind);
        match self.host_for(kind) {
            Some(host) => host.post(Box::new(job)),
            None => self.executor().run(job),
        }
    }

    /// Runs the callbacks that are ready now. Later ones get a job of their own, so that the thread
    /// is given back even if callbacks keep coming.
    fn run_batch(&self, kind: Kind) {
        let record = self.gate().record();
        let mark = record.mark(self.gate().tag(), Activity::Work);
        let batch = self.queue(kind).begin_batch(record);
        for _ in 0..batch {
            let Some(callback) = self.queue(kind).take() else { break };
            if let Err(panic) = catch("a callback", callback) {
                self.note(&panic);
            }
        }
        drop(mark);
        self.update_queue(kind, CallbackQueue::end_batch);
        self.executor().notify.notify_all();
    }
}

/// The sending end of a [callback](Graph::callback). Dropping it runs the callback with `None`.
pub struct Completion<T> {
    graph: Graph,
    kind: Kind,
    key: u64,
    value: Arc<Mutex<Option<T>>>,
}

impl<T: Send + 'static> Completion<T> {
    /// Posts `value` to the callback. It runs no user code but the graph's wake-up, so a driver's
    /// thread may call it. After shutdown, and in a forked child, it does nothing.
    pub fn complete(self, value: T) {
        if !self.graph.gate().is_inherited() {
            *self.value.lock() = Some(value);
        }
    }
}

impl<T> Drop for Completion<T> {
    fn drop(&mut self) {
        if !self.graph.gate().is_inherited() {
            self.graph.update_queue(self.kind, |queue| queue.make_ready(self.key));
        }
    }
}

impl<T> fmt::Debug for Completion<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion").finish_non_exhaustive()
    }
}
