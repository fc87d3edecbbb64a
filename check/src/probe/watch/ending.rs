//! What `lastcall check` looks at as the process exits. `exit` calls these functions at each step.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use lastcall_protect::inject::thread_id;
use lastcall_protect::install;
use lastcall_protect::vendor::Vendor;

use super::{gpu_libraries, pause, signals};
use crate::ledger::{Fault, Phase, Rule, Tally, ThreadRow};
use crate::probe::api;
use crate::probe::model::{Api, Model, Thread, Unfinished, When, callback};
pub use crate::probe::record::origin::ExitHandler;
use crate::probe::record::{Recorder, file, origin, process};

/// Exit begins on this thread. Each later step calls this too, since libc also calls `exit` unseen
/// in `err` and the like.
pub fn begin() {
    Thread::with(|thread| {
        if !thread.exiting.replace(true) {
            // The thread never returns to the driver, so its calls from here on are the program's.
            if thread.inside.take().is_some() || thread.works_for_driver() {
                process::note_exit_in_driver();
            }
            advance(Phase::Exiting);
        }
    });
}

/// An exit handler is about to run. The result is for [`handler_ended`].
pub fn handler_begins(handler: ExitHandler) -> Option<ExitHandler> {
    signals::wait_if_crashing();
    if let Some(recorder) = Recorder::existing() {
        recorder.timeline.handler(&handler, &recorder.texts);
    }
    origin::set_running_handler(Some(handler))
}

pub fn handler_ended(outer: Option<ExitHandler>) {
    origin::set_running_handler(outer);
}

/// An exit handler is about to run that protection would skip. `address` is in its library.
pub fn vendor_handler_begins(address: usize, vendor: &'static Vendor) {
    // A vendor has thousands in a row, and time spent here is time in which its threads can crash.
    static LAST: AtomicUsize = AtomicUsize::new(0);
    if LAST.swap(address, Relaxed) != address && !install::is_protecting() {
        gpu_libraries::note_end(address, vendor);
    }
}

/// An exit handler of this API's vendor is about to run, and not because a library is being closed.
pub fn driver_handlers_begin(api: &Api) {
    begin();
    let Some(model) = api::started_model(api).filter(|_| api.is_ending.raise()) else { return };
    advance(Phase::DriverHandlers);
    if let Some(recorder) = Recorder::existing().filter(|_| !api.is_inherited.get()) {
        find_unfinished(recorder, model);
    }
}

/// The vendor's ELF destructors come in no fixed order among the program's, so from here on every
/// driver counts as gone, even one that registered no exit handler. In a protected process none goes.
pub fn elf_destructors_begin() {
    begin();
    if !install::is_protecting() {
        api::started().for_each(|model| driver_handlers_begin(model.api()));
        gpu_libraries::note_end_of_all();
    }
    advance(Phase::ElfDestructors);
}

pub fn elf_destructors_ended() {
    signals::wait_if_crashing();
    advance(Phase::Finished);
}

fn advance(phase: Phase) {
    if !process::advance(phase) {
        return;
    }
    if let Some(recorder) = Recorder::existing() {
        recorder.timeline.phase(phase);
    } else if api::started().next().is_some() {
        // A forked child can crash or hang in the handlers that it inherited, without a call of its own.
        Recorder::get();
    }
    let Some(ledger) = file::existing() else { return };
    ledger.phase.store(phase.code(), Relaxed);
    ledger.exiting_thread.store(process::exiting_thread(), Relaxed);
    match (phase, Recorder::existing()) {
        (Phase::Exiting, Some(recorder)) => note_state_at_exit(recorder),
        (Phase::Finished, _) => {
            // A crash that has been noted by now has been outrun, or was none.
            ledger.signal.store(0, Relaxed);
            ledger.ended.store(1, Relaxed);
        }
        _ => {}
    }
}

fn note_state_at_exit(recorder: &Recorder) {
    for tally in recorder.ledger.tallies.rows() {
        tally.count_at_exit.store(tally.count.load(Relaxed), Relaxed);
    }
    for row in recorder.ledger.threads.rows().iter().filter(|row| row.inside.load(Relaxed) != 0) {
        if let Some(site) = row.last_calls().last() {
            recorder.timeline.call(row.id.load(Relaxed), site);
            if row.id.load(Relaxed) == thread_id() && process::began_in_driver() {
                recorder.record(Fault::ExitInside, None, Some(site));
            }
        }
    }
}

/// Records the calls, commands and callbacks that the vendor's exit handlers are about to meet.
fn find_unfinished(recorder: &Recorder, model: &dyn Model) {
    let api = model.api();
    let is_of_thread =
        |tally: &Tally| tally.fault().is_some_and(|fault| fault.rule() == Rule::ThreadAtExit);
    // A thread that has outlasted another API's handlers could crash in a second pause.
    let may_pause = !recorder.ledger.tallies.rows().iter().any(is_of_thread);
    let own_id = thread_id();
    let is_other_caller = |row: &&ThreadRow| {
        ![0, own_id].contains(&row.id.load(Relaxed)) && row.last_calls().next().is_some()
    };
    let others = recorder.ledger.threads.rows().iter().filter(is_other_caller);
    let mut inside = Vec::new();
    // Returns whether any thread is left that has not been seen in the driver. A query has no stack,
    // so until the last look it is better to wait for that thread's next call.
    let mut look_at_threads = |held: &[u32], is_last_look: bool| {
        let mut is_any_unseen = false;
        for row in others.clone() {
            let id = row.id.load(Relaxed);
            if inside.contains(&id) || held.contains(&id) {
                continue;
            }
            let site = row.last_calls().last();
            let is_telling = is_last_look || site.is_some_and(|site| site.stack != 0);
            if row.inside.load(Relaxed) == api.id() && is_telling {
                recorder.record(Fault::ThreadInside, None, site);
                inside.push(id);
            } else {
                is_any_unseen = true;
            }
        }
        is_any_unseen
    };
    look_at_threads(&[], false);

    if !process::began_in_driver() {
        for Unfinished { queue: (kind, handle), note } in model.unfinished() {
            let queue = api.objects().life(kind, handle);
            recorder.record(Fault::WorkUnfinished, queue.map(|it| it.subject()), Some(note));
        }
    }

    let callbacks = |is_running| {
        callback::unfinished(|it| {
            it.api == api && it.when == When::AfterWork && it.is_running == is_running
        })
    };
    let record_callbacks = |is_running| {
        for callback in callbacks(is_running) {
            recorder.record(Fault::CallbackUnfinished, None, callback.note);
        }
    };
    record_callbacks(false);
    // A callback that has told the program of its work, and has only to return, is no fault.
    let held =
        pause::run(|held| may_pause && look_at_threads(held, false) || !callbacks(true).is_empty());
    look_at_threads(&held, true);
    record_callbacks(true);
}
