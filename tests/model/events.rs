//! Operations on events: waits, callbacks and futures.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use lastcall::{Error, Event, Result};

use crate::ledger::Duty;
use crate::random::Random;
use crate::scope::excuse;
use crate::worker::Worker;
use crate::world::{BUFFERS, EVENTS, OpenContext};

pub fn record(worker: &mut Worker) -> Result<()> {
    let context = worker.context()?;
    let event = context.queue(&mut worker.random).record()?;
    EVENTS.put((context, event), &mut worker.random);
    Ok(())
}

/// An event that any thread may have recorded, or else a new one.
fn some_event(worker: &mut Worker) -> Result<(Arc<OpenContext>, Event)> {
    let Some((home, event)) = EVENTS.take_if(&mut worker.random, |_| true) else {
        let home = worker.context()?;
        let event = home.queue(&mut worker.random).record()?;
        return Ok((home, event));
    };
    worker.touch(&home.scope);
    if worker.random.one_in(2) {
        EVENTS.put((home.clone(), event.clone()), &mut worker.random);
    }
    Ok((home, event))
}

pub fn wait(worker: &mut Worker) -> Result<()> {
    let (home, event) = some_event(worker)?;
    match worker.random.below(5) {
        0 => event.wait()?,
        1 => while !event.wait_timeout(Duration::from_millis(1))? {},
        2 => match home.queue(&mut worker.random).record()?.elapsed_since(&event) {
            Ok(_) => {}
            Err(Error::Unsupported { .. }) => return Ok(()),
            Err(error) => return Err(error),
        },
        3 => {
            let queue = worker.context()?.queue(&mut worker.random);
            queue.wait_for(&event)?;
            queue.finish()?;
        }
        _ => return home.queue(&mut worker.random).wait_for(&event),
    }
    assert!(event.is_complete()?, "an event was waited for, and is not complete");
    Ok(())
}

/// The callback uses the device, and then drops a buffer or hands it back.
pub fn call_back(worker: &mut Worker) -> Result<()> {
    let data = worker.take()?;
    let queue = data.home.queue(&mut worker.random);
    let event = queue.record()?;
    let kept_event = worker.random.one_in(2).then(|| event.clone());
    let mut random = Random::new(worker.random.next());
    let duty = Duty::new("callback");
    let own_duty = duty.clone();
    event.on_complete(move |outcome| {
        own_duty.run();
        let scopes = [data.home.scope.clone()];
        let checked = outcome.and_then(|()| {
            if let Some(event) = kept_event {
                assert!(event.is_complete()?, "a callback ran before its event");
            }
            data.verify(&queue)
        });
        if excuse("a callback", checked, &scopes).is_some() && random.one_in(2) {
            BUFFERS.put(data, &mut random);
        }
    })?;
    duty.accept();
    Ok(())
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub fn await_event(worker: &mut Worker) -> Result<()> {
    let (_, event) = some_event(worker)?;
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!((&event).into_future());
    let gives_up = worker.random.one_in(3);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(outcome) => break outcome?,
            Poll::Pending if gives_up => return Ok(()),
            Poll::Pending => thread::park(),
        }
    }
    assert!(event.is_complete()?, "a future was ready before its event");
    Ok(())
}
