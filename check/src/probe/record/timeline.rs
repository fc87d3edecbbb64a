//! Records what happens once exit has begun, in order, with repeats folded.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use lastcall_protect::inject::thread_id;

use super::origin::ExitHandler;
use super::texts::Texts;
use super::{process, stack};
use crate::ledger::{EVENTS, Event, Fault, Frame, Happening, Ledger, Phase, Site};
use crate::probe::lock::lock;

/// The rows that calls leave free, so that busy threads cannot crowd out the rest.
const RESERVE: usize = 1024;

pub struct Timeline {
    ledger: &'static Ledger,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    start: Option<Instant>,
    /// The row of each thread's calls from each place, since the last event of another kind.
    calls: HashMap<(u32, Site), &'static Event>,
    /// The row of the latest exit handlers, as long as they have called no driver.
    handlers: Option<&'static Event>,
    /// The address by which the last handler named its library.
    owner: usize,
}

impl Timeline {
    pub fn new(ledger: &'static Ledger) -> Self {
        Self { ledger, state: Mutex::default() }
    }

    fn add(
        &self,
        state: &mut State,
        what: Happening,
        thread: u32,
        detail: u32,
    ) -> Option<&'static Event> {
        let time = state.start.get_or_insert_with(Instant::now).elapsed();
        let room = if what == Happening::Call { EVENTS - RESERVE } else { EVENTS };
        if self.ledger.events.rows().len() >= room {
            self.ledger.lost_events.store(1, Relaxed);
            return None;
        }
        if what != Happening::Call {
            state.calls.clear();
            state.handlers = None;
        }
        let (_, event) = self.ledger.add(&self.ledger.events)?;
        event.microseconds.store(time.as_micros() as u64, Relaxed);
        event.thread.store(thread, Relaxed);
        event.what.store(what.code(), Relaxed);
        event.detail.store(detail, Relaxed);
        event.count.store(1, Relaxed);
        Some(event)
    }

    pub fn phase(&self, phase: Phase) {
        if phase != Phase::Running {
            self.add(&mut lock(&self.state), Happening::Phase, thread_id(), phase.code());
        }
    }

    #[cold]
    pub fn call(&self, thread: u32, site: Site) {
        let mut state = lock(&self.state);
        state.handlers.take_if(|handlers| handlers.thread.load(Relaxed) == thread);
        if let Some(event) = state.calls.get(&(thread, site)) {
            event.count.fetch_add(1, Relaxed);
        } else if let Some(event) = self.add(&mut state, Happening::Call, thread, 0) {
            Site::store(Some(site), &event.subject);
            state.calls.insert((thread, site), event);
        }
    }

    /// Handlers of one library share a row, which names the last of them.
    pub fn handler(&self, handler: &ExitHandler, texts: &Texts) {
        if !process::is_exiting() {
            return;
        }
        // The function may be another library's, as a string's destructor is.
        let owner = if handler.image == 0 { handler.caller } else { handler.image };
        // A vendor has thousands, whose names are not shown. Finding each would lengthen the very
        // time in which its threads can crash.
        let state = lock(&self.state);
        if let Some(event) =
            state.handlers.filter(|_| handler.vendor.is_some() && state.owner == owner)
            && event.detail.load(Relaxed) != 0
        {
            event.count.fetch_add(1, Relaxed);
            return;
        }
        drop(state);
        let places = stack::locate([owner, handler.function, handler.argument], self.ledger);
        let image = |bits| Frame::unpack(bits).map(|frame| frame.image);
        let vendor = handler.vendor.map_or(0, |name| texts.row(name.bytes()));
        let mut state = lock(&self.state);
        state.owner = owner;
        let same = state.handlers.filter(|it| {
            image(it.subject.load(Relaxed)) == image(places[0]) && it.detail.load(Relaxed) == vendor
        });
        same.inspect(|event| _ = event.count.fetch_add(1, Relaxed));
        state.handlers =
            same.or_else(|| self.add(&mut state, Happening::Handlers, thread_id(), vendor));
        if let Some(event) = state.handlers {
            event.subject.store(places[0], Relaxed);
            event.handler[0].store(places[1], Relaxed);
            event.handler[1].store(places[2], Relaxed);
        }
    }

    pub fn fault(&self, fault: Fault, site: Option<Site>) {
        if process::is_exiting()
            && let Some(event) =
                self.add(&mut lock(&self.state), Happening::Fault, thread_id(), fault.code())
        {
            Site::store(site, &event.subject);
        }
    }
}
