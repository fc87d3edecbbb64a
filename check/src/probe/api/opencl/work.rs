//! The queues in which a program can have OpenCL work in flight.
//!
//! No reference to a queue is held, since the program can see the count. So a queue is taken off the
//! list before the program's last release reaches the driver, and an event stands for its work.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::events::{self, Event};
use super::kinds::{API, QUEUE};
use super::rows::EVENT_OUT;
use crate::probe::lock::lock;
use crate::probe::model::{BlockingCall, Call, Effect, Note, Unfinished, own_call, poll_until};

static QUEUES: Mutex<BTreeMap<usize, Queue>> = Mutex::new(BTreeMap::new());
/// The drain is flushing. Oclgrind runs the work there and then, and allows one thread at a time.
static FLUSHING: BlockingCall = BlockingCall::new();
/// Whether the program has asked to hear of the end of a memory object, and so can see one live on.
static WATCHES_MEMORY: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
struct Queue {
    /// How many references the program holds.
    references: u32,
    /// How many commands have been added that no held event stands for.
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
    if let Some(queue) = call.queue() {
        return enqueue(call, queue, note);
    }
    match call.name() {
        "clFinish" => return finish(call, note.is_some()),
        "clReleaseCommandQueue" => return release_queue(call),
        "clRetainCommandQueue" => drop(with_queue(call.arg("queue"), |it| it.references += 1)),
        "clFlush" => drop(with_queue(call.arg("queue"), |it| it.is_flushed = true)),
        // rusticl locks an event while its callback runs, so asking about it could block for good.
        // The callback stands for the command from here on.
        "clSetEventCallback" => events::let_go(call.arg("event")),
        "clSetMemObjectDestructorCallback" => WATCHES_MEMORY.store(true, Relaxed),
        _ => {}
    }

    let result = call.pass_on();

    match call.name() {
        _ if !call.succeeded(result) => {}
        _ if call.effect() == Effect::Create(&QUEUE) => {
            lock(&QUEUES).entry(result).or_default().references += 1
        }
        "clReleaseMemObject" if note.is_some() && WATCHES_MEMORY.load(Relaxed) => {
            events::part_with(None)
        }
        "clReleaseMemObject" if note.is_some() => events::tidy(),
        "clEnqueueCommandBufferKHR" => {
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
fn enqueue(call: &mut Call<'_>, queue: usize, note: Option<Note>) -> usize {
    // `clEnqueueMarker` must go on failing without an event.
    let may_add_event = note.is_some() && call.name() != "clEnqueueMarker";
    let Some(index) = call.position(EVENT_OUT).filter(|_| may_add_event) else {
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
        && let Some(handle) = call.written(EVENT_OUT)
    {
        if wanted != 0 {
            own_call!(API, "clRetainEvent", handle);
        }
        events::hold(Event { handle, queue, note });
    }
    call.args[index] = wanted;
    result
}

fn finish(call: &Call<'_>, has_note: bool) -> usize {
    let handle = call.arg("queue");
    let commands = with_queue(handle, |queue| queue.commands).unwrap_or(0);
    let serial = events::next_serial();

    let result = call.pass_on();

    if call.succeeded(result) {
        with_queue(handle, |queue| {
            if !queue.is_flushed {
                queue.settled = queue.settled.max(commands);
            }
        });
        // A program that has called `clFinish` has done its part, even where it returns early.
        if has_note {
            events::let_go_before(handle, serial);
        }
    }
    result
}

/// Releasing a queue does not wait for its work.
fn release_queue(call: &Call<'_>) -> usize {
    let handle = call.arg("queue");
    let mut queues = lock(&QUEUES);
    let is_last = queues.get_mut(&handle).is_some_and(|queue| {
        queue.references -= 1;
        queue.references == 0
    });
    let ended = if is_last { queues.remove(&handle) } else { None };
    drop(queues);
    if ended.is_some_and(|queue| queue.commands > queue.settled) && !API.is_ending.get() {
        mark(handle);
    }

    let result = call.pass_on();

    if is_last && !API.is_ending.get() {
        events::part_with(Some(handle));
    }
    result
}

/// Puts an event behind all that is in the queue, and starts the work.
fn mark(queue: usize) {
    let mut handle = 0usize;
    if own_call!(API, "clEnqueueMarkerWithWaitList", queue, 0, 0, &raw mut handle) == Some(0) {
        own_call!(API, "clFlush", queue);
        events::hold(Event { handle, queue, note: None });
    }
}

pub fn unfinished() -> Vec<Unfinished> {
    let describe =
        |event: &Event| Some(Unfinished { queue: (&QUEUE, event.queue), note: event.note? });
    events::keep_unfinished(events::all()).iter().filter_map(|event| describe(event)).collect()
}

pub fn drain(limit: Instant) -> bool {
    FLUSHING.set(true);
    let noted = events::all().into_iter().filter(|event| event.note.is_some());
    let with_notes: BTreeSet<_> = noted.map(|event| event.queue).collect();
    let mut busy = Vec::new();
    for (&handle, queue) in lock(&QUEUES).iter_mut() {
        let has_work = mem::replace(&mut queue.settled, queue.commands) < queue.commands;
        if has_work || with_notes.contains(&handle) {
            // A callback may release the queue meanwhile.
            own_call!(API, "clRetainCommandQueue", handle);
            queue.is_flushed = true;
            busy.push(handle);
        }
    }
    for queue in busy {
        mark(queue);
        own_call!(API, "clReleaseCommandQueue", queue);
    }
    FLUSHING.set(false);
    poll_until(limit, || events::keep_unfinished(events::all()).is_empty())
}
