//! The queues and immediate command lists in which a program can have Level Zero work in flight.
//!
//! The driver checks no handle. So each is taken off the list before the call that ends it, or its
//! context, reaches the driver, and the list stays locked during queries, which never wait.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Instant;

use super::NOT_READY;
use crate::probe::api::functions::own_call;
use crate::probe::api::{Arg, Call, Effect, Kind, Note, Signature, Unfinished, poll_until};
use lastcall_protect::inject::lock;

static QUEUES: Mutex<BTreeMap<(Kind, usize), Queue>> = Mutex::new(BTreeMap::new());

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

fn state((kind, handle): (Kind, usize)) -> State {
    let status = match kind {
        Kind::ZeQueue => own_call!(LevelZero, "zeCommandQueueSynchronize", handle, 0),
        _ => own_call!(LevelZero, "zeCommandListHostSynchronize", handle, 0),
    };
    match status {
        Some(0) => State::Idle,
        Some(NOT_READY) => State::Busy,
        _ => State::Unknown,
    }
}

pub fn follows(signature: &Signature) -> bool {
    match signature.effect {
        Effect::Create(kind) | Effect::Release(kind) => {
            matches!(kind, Kind::ZeContext | Kind::ZeQueue | Kind::ZeList)
        }
        _ => matches!(signature.args.first(), Some(Arg::Work(_))),
    }
}

pub fn forward(call: &Call<'_>, note: Option<Note>) -> usize {
    let effect = call.signature.effect;
    let first = call.args[0];
    match effect {
        Effect::Release(Kind::ZeContext) => lock(&QUEUES).retain(|_, it| it.context != first),
        Effect::Release(kind) => drop(lock(&QUEUES).remove(&(kind, first))),
        _ => {}
    }

    let result = call.pass_on();

    if !call.succeeded(result) {
        return result;
    }
    // Any other list only records its commands, for a queue to run.
    let is_immediate = || call.name().text == "zeCommandListCreateImmediate";
    if let Effect::Create(kind) = effect
        && (kind == Kind::ZeQueue || is_immediate())
        && let Some(handle) = call.made()
    {
        let queue = Queue { context: first, has_had_work: false, note: None };
        lock(&QUEUES).insert((kind, handle), queue);
    } else if let Some(&Arg::Work(kind)) = call.signature.args.first()
        && let Some(queue) = lock(&QUEUES).get_mut(&(kind, first))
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
