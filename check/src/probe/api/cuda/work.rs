//! The contexts and streams in which a program can have CUDA work in flight.
//!
//! A call on a dead context or stream crashes the driver. So each is taken off the list before the
//! call that ends it reaches the driver, and the list stays locked during queries, which never wait.
//! What comes from a call that is not followed, such as a green context, is never touched.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Instant;

use super::driver::{self, LEGACY_STREAM, PER_THREAD_STREAM, StreamState};
use super::kinds::{CONTEXT, STREAM};
use crate::probe::lock::lock;
use crate::probe::model::{BlockingCall, Call, Effect, Note, Unfinished, poll_until};

static CONTEXTS: Mutex<BTreeMap<usize, Context>> = Mutex::new(BTreeMap::new());
/// The drain is waiting for a context, which must not end meanwhile.
static SYNCHRONIZING: BlockingCall = BlockingCall::new();

#[derive(Default)]
struct Context {
    /// The device of a primary context, which stays listed while it is inactive.
    device: Option<i32>,
    /// How many calls that may end a primary context are in the driver.
    ending: u32,
    /// Which life of the context the streams and markers belong to.
    id: Option<u64>,
    /// The note of each stream's last command. The legacy stream stands for all default streams.
    streams: BTreeMap<usize, Option<Note>>,
    markers: Vec<Marker>,
    /// How many markers were unfinished when last asked.
    surviving_markers: usize,
}

/// An event behind the work of a stream that was destroyed, which does not wait for that work.
struct Marker {
    event: usize,
    stream: usize,
    note: Note,
}

impl Context {
    /// Forgets what went down with an earlier life of the context, which must be active.
    fn refresh(&mut self, handle: usize) {
        let id = driver::context_id(handle);
        if id != self.id {
            self.clear();
            self.id = id;
        }
    }

    fn clear(&mut self) {
        self.streams.clear();
        self.markers.clear();
    }

    /// Runs `ask` with the context current, unless it has ended or may be ending.
    fn query<T>(&mut self, handle: usize, ask: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let is_inactive = || self.device.and_then(driver::is_primary_context_active) == Some(false);
        if self.ending > 0 || is_inactive() {
            return None;
        }
        self.refresh(handle);
        driver::in_context(handle, || ask(self))
    }

    fn destroy_finished_markers(&mut self) {
        for marker in self.markers.extract_if(.., |it| !driver::is_event_unfinished(it.event)) {
            driver::destroy_event(marker.event);
        }
        self.surviving_markers = self.markers.len();
    }

    fn has_stream_that_is(&mut self, handle: usize, state: StreamState) -> bool {
        let ask = |context: &mut Self| {
            let mut streams = context.streams.keys().chain([&LEGACY_STREAM]);
            streams.any(|&stream| driver::stream_state(stream) == state)
        };
        self.query(handle, ask) == Some(true)
    }
}

pub fn forward(call: &Call<'_>, note: Option<Note>) -> usize {
    match call.effect() {
        Effect::Release(kind) if *kind == STREAM => {
            forget_stream(call.arg("stream"), note.is_some())
        }
        Effect::Release(kind) if *kind == CONTEXT => {
            lock(&CONTEXTS).remove(&call.arg("context"));
            SYNCHRONIZING.wait_out();
        }
        Effect::ReleaseUntracked if driver::ends_primary_context(call) => return end_primary(call),
        _ => {}
    }

    let result = call.pass_on();

    let made = || call.made(result).unwrap_or(0);
    match call.effect() {
        _ if !call.succeeded(result) => {}
        Effect::Create(kind) if *kind == CONTEXT => {
            let is_primary = call.name() == "cuDevicePrimaryCtxRetain";
            let mut contexts = lock(&CONTEXTS);
            let context = contexts.entry(made()).or_default();
            context.device = is_primary.then(|| call.arg("device") as i32).or(context.device);
        }
        Effect::Create(kind) if *kind == STREAM => note_in_current_context(made(), None),
        _ => match note.and_then(|_| driver::stream_of(call)) {
            Some(..=PER_THREAD_STREAM) => note_in_current_context(LEGACY_STREAM, note),
            // A stream takes work whichever context is current, or none.
            Some(stream) => {
                let mut contexts = lock(&CONTEXTS);
                if let Some(last) = contexts.values_mut().find_map(|it| it.streams.get_mut(&stream))
                {
                    *last = note;
                }
            }
            None => {}
        },
    }
    result
}

fn note_in_current_context(stream: usize, note: Option<Note>) {
    let handle = driver::current_context();
    if let Some(context) = lock(&CONTEXTS).get_mut(&handle) {
        context.refresh(handle);
        context.streams.insert(stream, note);
    }
}

fn forget_stream(stream: usize, may_query: bool) {
    for (&handle, context) in lock(&CONTEXTS).iter_mut() {
        if let Some(Some(note)) = context.streams.remove(&stream)
            && may_query
        {
            context.query(handle, |context| {
                if context.markers.len() >= 2 * context.surviving_markers {
                    context.destroy_finished_markers();
                }
                if driver::stream_state(stream) == StreamState::Busy
                    && let Some(event) = driver::marker(stream)
                {
                    context.markers.push(Marker { event, stream, note });
                }
            });
        }
    }
}

/// A primary context's handle stays valid, but its last release or a reset empties it.
fn end_primary(call: &Call<'_>) -> usize {
    let device = call.arg("device") as i32;
    let update = |change: &dyn Fn(usize, &mut Context)| {
        for (&handle, context) in lock(&CONTEXTS).iter_mut() {
            if context.device == Some(device) {
                change(handle, context);
            }
        }
    };
    update(&|handle, context| {
        if !context.markers.is_empty() {
            context.query(handle, Context::destroy_finished_markers);
        }
        context.ending += 1;
    });
    SYNCHRONIZING.wait_out();

    let result = call.pass_on();

    let is_reset = call.name() == "cuDevicePrimaryCtxReset";
    update(&|_, context| {
        context.ending = context.ending.saturating_sub(1);
        let has_children = !context.streams.is_empty() || !context.markers.is_empty();
        if has_children && (is_reset || driver::is_primary_context_active(device) != Some(true)) {
            context.clear();
        }
    });
    result
}

pub fn unfinished() -> Vec<Unfinished> {
    let mut found = Vec::new();
    let mut add = |stream, note| found.push(Unfinished { queue: (&STREAM, stream), note });
    for (&handle, context) in lock(&CONTEXTS).iter_mut() {
        context.query(handle, |context| {
            for (&stream, &note) in &context.streams {
                if let Some(note) = note
                    && driver::stream_state(stream) == StreamState::Busy
                {
                    add(stream, note);
                }
            }
            context.destroy_finished_markers();
            for marker in &context.markers {
                add(marker.stream, marker.note);
            }
        });
    }
    found
}

/// Polls the streams first, since a wait for a whole context cannot be given up.
pub fn drain(limit: Instant) -> bool {
    let are_streams_idle = || {
        let mut contexts = lock(&CONTEXTS);
        !contexts.iter_mut().any(|(&handle, it)| it.has_stream_that_is(handle, StreamState::Busy))
    };
    if !poll_until(limit, are_streams_idle) {
        return false;
    }
    let handles: Vec<_> = lock(&CONTEXTS).keys().copied().collect();
    handles.into_iter().all(synchronize)
}

/// Waits for the streams that are not listed, and has the driver print what kernels have printed.
fn synchronize(handle: usize) -> bool {
    let mut contexts = lock(&CONTEXTS);
    let Some(context) = contexts.get_mut(&handle) else { return true };
    if context.has_stream_that_is(handle, StreamState::Capturing) {
        return false;
    }
    if context.query(handle, |_| {}).is_none() {
        return true;
    }
    SYNCHRONIZING.set(true);
    drop(contexts);
    let has_ended = driver::in_context(handle, driver::synchronize_current_context);
    SYNCHRONIZING.set(false);
    has_ended != Some(false)
}
