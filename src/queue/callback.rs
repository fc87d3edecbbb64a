//! Callbacks and futures for events.
//!
//! No function is registered with a driver. A thread of the library polls the event instead, so
//! a callback arrives after a fault, when CUDA drops its host functions, and a driver's thread
//! never runs code of ours, or of a plugin that has been unloaded.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use lastcall_shutdown::{Completion, Drain, Failure, Graph, Refusal, Resource};

use crate::base::handle;
use crate::base::promise::Promise;
use crate::device::shared::Shared;
use crate::device::waiters::{Waiter, Waiters};
use crate::{Error, Event, Result};

const ACTION: &str = "wait for an event";

impl Event {
    /// Has `callback` run exactly once: with `Ok` when the event completes, with the device's
    /// error, or with [`Error::ShutDown`] if shutdown gave up on the work.
    ///
    /// Callbacks run one at a time, in no promised order, on a thread of the library or in
    /// [`Runtime::poll`](crate::Runtime::poll), about a millisecond after the event at the latest.
    /// One may drop handles, launch, panic, shut down or exit. One that blocks delays the others.
    ///
    /// # Errors
    ///
    /// If this fails, the callback is dropped without being run.
    #[track_caller]
    pub fn on_complete(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        self.watch(None, |graph| graph.callback(|outcome| callback(or_shut_down(outcome))))
    }

    /// Gives the event's outcome to the callback that `register` adds.
    #[track_caller]
    fn watch(
        &self,
        future: Option<Weak<dyn Send + Sync>>,
        register: impl FnOnce(&Graph) -> Result<Completion<Result<()>>, Refusal>,
    ) -> Result<()> {
        let event = handle::enter(&self.handle, ACTION)?;
        let graph = self.handle.graph();
        let completion = register(graph).map_err(|refusal| Error::refused(ACTION, refusal))?;
        let shared = &event.shared;
        let timeline = event.mark.timeline;
        // This spares it the wait for the next poll. A failure is left for that poll to find.
        if shared.check().is_ok() && event.poll().unwrap_or(false) {
            completion.complete(Ok(()));
            return Ok(());
        }
        let waiters = shared.waiters.get_or_init(timeline, Waiters::default);
        if waiters.add(Waiter { mark: event.mark.clone(), completion, future }) {
            let watch = Watch { shared: shared.clone(), timeline };
            // Dropping the handle starts the watch.
            if graph.insert(shared.child("callback").watcher(), watch).is_err() {
                waiters.cancel();
            }
        }
        Ok(())
    }
}

fn or_shut_down(outcome: Option<Result<()>>) -> Result<()> {
    outcome.unwrap_or(Err(Error::ShutDown { action: ACTION }))
}

/// Serves the waiters of one timeline, until there is none.
struct Watch {
    shared: Arc<Shared>,
    timeline: usize,
}

impl Resource for Watch {
    fn drain(&self) -> Result<Drain, Failure> {
        let Self { shared, timeline } = self;
        let waiters = shared.waiters.get_or_init(*timeline, Waiters::default);
        let timeline = shared.timelines.get(*timeline);
        Ok(waiters.serve(|mark| shared.call(ACTION, |_| timeline.poll_mark(mark))))
    }

    fn release(self) -> Result<(), Failure> {
        Ok(())
    }
}

/// An [`Event`] that is being awaited. It works on any executor, in a callback too, and needs no
/// [`Runtime::poll`](crate::Runtime::poll).
///
/// ```no_run
/// # async fn run(queue: lastcall::Queue) -> lastcall::Result<()> {
/// queue.record()?.await?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use = "a future does nothing unless it is awaited"]
pub struct EventFuture {
    state: Arc<Promise<Result<()>>>,
}

impl IntoFuture for &Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        let state = Arc::new(Promise::new());
        let future = Arc::downgrade(&state);
        let watched = self.watch(Some(future.clone()), |graph| {
            graph.waker_callback(move |outcome| {
                if let Some(state) = future.upgrade() {
                    state.fulfil(or_shut_down(outcome));
                }
            })
        });
        if let Err(error) = watched {
            state.fulfil(Err(error));
        }
        EventFuture { state }
    }
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        (&self).into_future()
    }
}

impl Future for EventFuture {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.state.poll(context)
    }
}
