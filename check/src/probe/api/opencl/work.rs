//! The queues in which a program can have OpenCL work in flight.
//!
//! No reference to a queue is held, since the program can see the count. So a queue is taken off the
//! list before the program's last release reaches the driver, and an event stands for its work.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Mutex;
use std::time::Instant;

use super::events::{Event, Events};
use crate::probe::api::functions::own_call;
use crate::probe::api::{
    Arg, BlockingCall, Call, Callback, Effect, Kind, Note, Unfinished, poll_until,
};
use lastcall_protect::inject::lock;

static QUEUES: Mutex<BTreeMap<usize, Queue>> = Mutex::new(BTreeMap::new());
/// The commands that have a note, and the markers behind all others.
static EVENTS: Events = Events::new();
/// The drain is flushing. Oclgrind runs the work there and then, and allows one thread at a time.
static FLUSHING: BlockingCall = BlockingCall::new();

#[derive(Default)]
struct Queue {
    /// How many references the program holds.
    references: u32,
    /// How many commands have been added that no event in [`EVENTS`] stands for.
    commands: u64,
    /// How many of those are known to have finished, or to have a marker behind them.
    settled: u64,
    /// rusticl's `clFinish` can return early after a flush, and so settles nothing then.
    is_flushed: bool,
}

fn with_queue<T>(handle: usize, f: impl FnOnce(&mut Queue) -> T) -> Option<T> {
    lock(&QUEUES).get_mut(&handle).map(f)
}

pub fn forward(call: &mut Call<'_>, note: Option<Note>) -> usize {
    FLUSHING.wait_out();
    let effect = call.signature.effect;
    let first = call.args[0];
    match effect {
        Effect::Retain(Kind::ClQueue) => drop(with_queue(first, |queue| queue.references += 1)),
        Effect::Release(Kind::ClQueue) => release_queue(first),
        Effect::ClFlush => drop(with_queue(first, |queue| queue.is_flushed = true)),
        Effect::Wait if call.position(Arg::Handle(Kind::ClQueue)).is_some() => {
            return finish(call, note.is_some());
        }
        _ if call.position(Arg::Work(Kind::ClQueue)).is_some() => return enqueue(call, note),
        // rusticl locks an event while its callback runs, so asking about it could block for good.
        // The callback stands for the command from here on.
        _ if matches!(call.signature.callback, Some((Callback::AfterWork, _))) => {
            EVENTS.let_go(first);
        }
        _ => {}
    }

    let result = call.pass_on();

    match effect {
        _ if !call.succeeded(result) => {}
        Effect::Create(Kind::ClQueue) => lock(&QUEUES).entry(result).or_default().references += 1,
        Effect::Release(Kind::ClQueue | Kind::ClContext) => EVENTS.tidy(),
        Effect::Release(Kind::ClMemory) if note.is_some() => EVENTS.tidy(),
        _ if call.name().text == "clEnqueueCommandBufferKHR" => {
            for queue in lock(&QUEUES).values_mut() {
                queue.commands += 1;
            }
        }
        _ => {}
    }
    result
}

/// A command with a note is followed by its own event. Asking that disturbs nothing, where a marker
/// would make some drivers run the queue.
fn enqueue(call: &mut Call<'_>, note: Option<Note>) -> usize {
    let queue = call.args[0];
    // `clEnqueueMarker`, whose event is its second argument, must go on failing without one.
    let event_index = call.position(Arg::EventOut).filter(|&index| index > 1);
    let Some(index) = event_index.filter(|_| note.is_some()) else {
        let result = call.pass_on();
        with_queue(queue, |queue| queue.commands += 1);
        return result;
    };
    let mut own_event = 0usize;
    let wanted = call.args[index];
    if wanted == 0 {
        call.args[index] = &raw mut own_event as usize;
    }

    let result = call.pass_on();

    if call.succeeded(result)
        && let Some(handle) = call.pointee(index).filter(|&handle| handle != 0)
    {
        if wanted != 0 {
            own_call!(OpenCl, "clRetainEvent", handle);
        }
        EVENTS.hold(Event { handle, queue, note });
    }
    call.args[index] = wanted;
    result
}

fn finish(call: &Call<'_>, has_note: bool) -> usize {
    let handle = call.args[0];
    let commands = with_queue(handle, |queue| queue.commands).unwrap_or(0);
    let serial = EVENTS.next_serial();

    let result = call.pass_on();

    if call.succeeded(result) {
        with_queue(handle, |queue| {
            if !queue.is_flushed {
                queue.settled = queue.settled.max(commands);
            }
        });
        // A program that has called `clFinish` has done its part, even where it returns early.
        if has_note {
            EVENTS.keep(|added, event| event.queue != handle || added >= serial);
        }
    }
    result
}

/// Releasing a queue does not wait for its work.
fn release_queue(handle: usize) {
    let mut queues = lock(&QUEUES);
    let Some(queue) = queues.get_mut(&handle) else { return };
    queue.references -= 1;
    if queue.references == 0 {
        let has_work = queue.commands > queue.settled;
        queues.remove(&handle);
        drop(queues);
        if has_work {
            mark(handle);
        }
    }
}

/// Puts an event behind all that is in the queue, and starts the work.
fn mark(queue: usize) {
    let mut handle = 0usize;
    if own_call!(OpenCl, "clEnqueueMarkerWithWaitList", queue, 0, 0, &raw mut handle) == Some(0) {
        own_call!(OpenCl, "clFlush", queue);
        EVENTS.hold(Event { handle, queue, note: None });
    }
}

pub fn unfinished() -> Vec<Unfinished> {
    let describe =
        |event: &Event| Some(Unfinished { queue: (Kind::ClQueue, event.queue), note: event.note? });
    EVENTS.unfinished().iter().filter_map(|event| describe(event)).collect()
}

pub fn drain(limit: Instant) -> bool {
    FLUSHING.set(true);
    let noted = EVENTS.keep(|_, _| true);
    let mut busy = Vec::new();
    for (&handle, queue) in lock(&QUEUES).iter_mut() {
        let has_noted_work = noted.iter().any(|it| it.queue == handle && it.note.is_some());
        if mem::replace(&mut queue.settled, queue.commands) < queue.commands || has_noted_work {
            // A callback may release the queue meanwhile.
            own_call!(OpenCl, "clRetainCommandQueue", handle);
            queue.is_flushed = true;
            busy.push(handle);
        }
    }
    drop(noted);
    for queue in busy {
        mark(queue);
        own_call!(OpenCl, "clReleaseCommandQueue", queue);
    }
    FLUSHING.set(false);
    poll_until(limit, || EVENTS.unfinished().is_empty())
}
