//! The queues and immediate command lists in which a program can have Level Zero work in flight.
//!
//! The driver checks no handle. So each is taken off the list before the call that ends it, or its
//! context, reaches the driver, and the list stays locked during queries, which never wait.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Instant;

use super::kinds::{API, CONTEXT, NOT_READY, QUEUE};
use crate::probe::lock::lock;
use crate::probe::model::objects::Key;
use crate::probe::model::{Arg, Call, Effect, Note, Unfinished, own_call, poll_until};

static QUEUES: Mutex<BTreeMap<Key, Queue>> = Mutex::new(BTreeMap::new());

struct Queue {
    context: usize,
    has_had_work: bool,
    /// Of its last command.
    note: Option<Note>,
}

#[derive(PartialEq)]
enum State {
    Idle,
    Busy,
    /// The device is lost, or the driver is older than 1.6 and cannot be asked about a list.
    Unknown,
}

fn state((kind, handle): Key) -> State {
    let status = match *kind == QUEUE {
        true => own_call!(API, "zeCommandQueueSynchronize", handle, 0),
        false => own_call!(API, "zeCommandListHostSynchronize", handle, 0),
    };
    match status {
        Some(0) => State::Idle,
        Some(NOT_READY) => State::Busy,
        _ => State::Unknown,
    }
}

pub fn forward(call: &Call<'_>, note: Option<Note>) -> usize {
    if let Effect::Release(kind) = call.effect()
        && kind.takes_work
        && let Some(handle) = call.find(Arg::Handle(kind))
    {
        let mut queues = lock(&QUEUES);
        if *kind == CONTEXT {
            queues.retain(|_, queue| queue.context != handle);
        }
        queues.remove(&(kind, handle));
    }

    let result = call.pass_on();

    if !call.succeeded(result) {
        return result;
    }
    // Any other list only records its commands, for a queue to run.
    if let Effect::Create(kind) = call.effect()
        && matches!(call.name(), "zeCommandQueueCreate" | "zeCommandListCreateImmediate")
        && let Some(handle) = call.made(result)
    {
        let queue = Queue { context: call.arg("context"), has_had_work: false, note: None };
        lock(&QUEUES).insert((kind, handle), queue);
    } else if let Some(&(name, Arg::Work(kind))) = call.signature.parameters.first()
        && let Some(queue) = lock(&QUEUES).get_mut(&(kind, call.arg(name)))
    {
        queue.has_had_work = true;
        queue.note = note;
    }
    result
}

pub fn unfinished() -> Vec<Unfinished> {
    let queues = lock(&QUEUES);
    let noted = queues.iter().filter_map(|(&queue, it)| Some(Unfinished { queue, note: it.note? }));
    noted.filter(|it| state(it.queue) == State::Busy).collect()
}

/// Every queue is asked, since an extension's function adds work unseen.
pub fn drain(limit: Instant) -> bool {
    poll_until(limit, || lock(&QUEUES).keys().all(|&queue| state(queue) != State::Busy))
        && lock(&QUEUES).iter().all(|(&queue, it)| !it.has_had_work || state(queue) == State::Idle)
}
