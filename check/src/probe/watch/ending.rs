//! What `lastcall check` looks at as the process exits.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::probe::api::{Call, Effect, Thread, Unfinished};
use crate::probe::exit;
use crate::probe::tracker::callback;
use lastcall_protect::inject::{Image, lock, thread_id};

use super::{Watch, stack};
use crate::ledger::{Site, Tally};
use crate::terms::{Api, Fault, Phase, Rule};

/// How long exit pauses before the vendor's handlers, if another thread might still call a driver
/// or a callback is returning. Otherwise the end of the process would often hide the former.
const PAUSE: Duration = Duration::from_millis(100);

/// Whether a protected process would be spared this fault of a call's timing.
pub fn yields_to_protection(fault: Fault, call: &Call, thread: &Thread) -> bool {
    let effect = call.signature.effect;
    let is_answered =
        effect.is_release() || matches!(effect, Effect::Wait | Effect::Retain(_) | Effect::CuBind);
    // A library's ELF destructors may come after the vendor's, but the executable's come first.
    let is_in_executable =
        || Image::find(|image| Some(image.extent().contains(&call.return_address())));
    match fault {
        Fault::ThreadCalling => true,
        Fault::AfterThreadLocals => thread.exiting.get(),
        Fault::AfterHandlers => {
            exit::phase() < Phase::ElfDestructors || is_answered || is_in_executable() == Some(true)
        }
        _ => false,
    }
}

impl Watch {
    pub(super) fn note_phase(&self) {
        let ledger = self.journal.ledger();
        let before = ledger.phase.swap(exit::phase() as u32, Relaxed);
        if before != exit::phase() as u32 {
            self.journal.timeline.phase(exit::phase());
        }
        if before == Phase::Running as u32 && exit::phase() > Phase::Running {
            for tally in ledger.tallies.rows() {
                tally.count_at_exit.store(tally.count.load(Relaxed), Relaxed);
            }
            for row in ledger.threads.rows().iter().filter(|row| row.inside.load(Relaxed) != 0) {
                if let Some(site) = row.last_calls().last() {
                    self.journal.timeline.call(row.id.load(Relaxed), site);
                    if row.id.load(Relaxed) == thread_id() && exit::began_in_driver() {
                        self.journal.record(Fault::ExitInside, None, Some(site));
                    }
                }
            }
        }
        if exit::phase() == Phase::Finished {
            ledger.signal.store(0, Relaxed);
            ledger.ended.store(1, Relaxed);
        }
    }

    /// A thread has run its thread-local destructors, of which `destructor` may have owned objects.
    ///
    /// Once the CUDA runtime has ended it refuses a release without a driver call, so the only trace of
    /// a late one is what the thread leaves behind.
    pub(super) fn thread_ended(&self, thread: u32, destructor: usize) {
        let ledger = self.journal.ledger();
        let is_left = |tally: &&Tally| {
            tally.fault() == Some(Fault::Leaked)
                && tally.detail.load(Relaxed) == thread
                && tally.count.load(Relaxed) != 0
        };
        let leaks = ledger.tallies.rows().iter().filter(is_left);
        if exit::phase() < Phase::VendorHandlers
            || !exit::could_be_protected()
            || leaks.clone().next().is_none()
        {
            return;
        }
        let stack = stack::of_one(destructor, ledger);
        let site = Some(Site { function: Site::NO_FUNCTION, stack, origin: 0 });
        // The process may end at any moment, so the leaks point to the row before it counts.
        if let Some(culprit) = self.journal.tally(Fault::ThreadEndedLate, None, site) {
            leaks.for_each(|leak| leak.culprit.store(ledger.tallies.number_of(culprit), Relaxed));
            self.journal.record(Fault::ThreadEndedLate, None, site);
        }
    }

    /// Records the calls, commands and callbacks that the vendor's exit handlers are about to meet.
    pub(super) fn find_unfinished(&self, api: Api) {
        let journal = &self.journal;
        let is_of_thread =
            |tally: &Tally| tally.fault().is_some_and(|fault| fault.rule() == Rule::ThreadAtExit);
        // A thread that has outlasted another API's handlers could crash in a second pause.
        let may_pause = !journal.ledger().tallies.rows().iter().any(is_of_thread);
        let own_id = thread_id();
        let rows = journal.ledger().threads.rows().iter();
        let others = rows.filter(|row| ![0, own_id].contains(&row.id.load(Relaxed)));
        for row in others.clone().filter(|row| row.inside.load(Relaxed) == api as u32 + 1) {
            journal.record(Fault::ThreadInside, None, row.last_calls().last());
        }

        if !exit::began_in_driver() {
            for Unfinished { queue: (kind, handle), note } in api.model().unfinished() {
                let queue = lock(&self.objects).life(kind, handle);
                journal.record(Fault::WorkUnfinished, queue.as_deref(), Site::unpack(note));
            }
        }

        let callbacks = |is_running| {
            callback::unfinished(api).into_iter().filter(move |it| it.is_running == is_running)
        };
        let record_callbacks = |is_running| {
            for callback in callbacks(is_running) {
                let site = callback.note.and_then(Site::unpack);
                journal.record(Fault::CallbackUnfinished, None, site);
            }
        };
        record_callbacks(false);
        // A callback that has told the program of its work, and has only to return, is no fault.
        let start = Instant::now();
        while start.elapsed() < PAUSE
            && (may_pause && others.clone().next().is_some() || callbacks(true).next().is_some())
        {
            std::thread::sleep(PAUSE / 100);
        }
        record_callbacks(true);
    }
}
