//! The rules about one call: when it is made, and whether its objects are alive.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{pause, signals, thread_locals};
use crate::ledger::{Fault, Site, ThreadRow};
use crate::probe::model::objects::{Dead, Witness};
use crate::probe::model::{Api, Arg, Call, Effect, Model, Thread};
use crate::probe::record::{Recorder, process};
use crate::probe::threads;

static HAS_CALLED: AtomicBool = AtomicBool::new(false);
static WANTS_FAILURES: AtomicBool = AtomicBool::new(false);

/// Makes each call that fails a finding.
pub fn record_failures() {
    WANTS_FAILURES.store(true, Relaxed);
}

/// Records a call of the program's, and passes it on unless it names a dead object.
pub fn call(model: &'static dyn Model, call: &mut Call<'_>, thread: &Thread) -> usize {
    // The CUDA runtime makes several such calls for each launch, so each nanosecond here shows.
    if matches!(call.effect(), Effect::Query)
        && !call.signature.takes_objects()
        && is_ordinary_time(call, thread)
        && !WANTS_FAILURES.load(Relaxed)
        && let Some((recorder, row)) = Recorder::existing().zip(thread.row.get())
    {
        recorder.name_function(call.number, call.name());
        recorder.note_call(row, Site { function: call.number, stack: 0, origin: 0 });
        return inside(row, call.api(), || call.pass_on());
    }
    judge(model, call, thread)
}

/// Whether no call at all could be untimely.
#[inline]
fn is_ordinary_time(call: &Call<'_>, thread: &Thread) -> bool {
    !process::is_exiting()
        && !call.api().is_inherited.get()
        && !thread.works_for_driver()
        && thread.locals_gone.get().is_none()
}

/// Shows in the thread's row that it is in a call of `api`, while `f` runs.
#[inline]
fn inside<R>(row: &ThreadRow, api: &Api, f: impl FnOnce() -> R) -> R {
    let outer = row.inside.load(Relaxed);
    row.inside.store(api.id(), Relaxed);
    let result = f();
    row.inside.store(outer, Relaxed);
    result
}

#[inline(never)]
fn judge(model: &'static dyn Model, call: &mut Call<'_>, thread: &Thread) -> usize {
    let Some(recorder) = Recorder::get() else { return model.forward(call, None) };
    if !HAS_CALLED.load(Relaxed) && !HAS_CALLED.swap(true, Relaxed) {
        signals::install_handlers();
    }
    let row = threads::row(recorder, thread);
    let api = call.api();
    let untimely = untimely(model, call, thread);
    let site_now = |call: &Call<'_>| recorder.site(call.number, call.args.caller);
    let is_query = call.effect() == Effect::Query || call.effect().is_inert();
    let site = match is_query && untimely.is_none() {
        true => Site { function: call.number, stack: 0, origin: 0 },
        false => site_now(call),
    };
    recorder.name_function(call.number, call.name());
    recorder.note_call(row, site);
    if let Some(fault) = untimely {
        record_untimely(recorder, fault, call, site);
        // The pause waits for a callback that is running.
        if fault == Fault::ThreadCalling && thread.callback.get().is_none() {
            pause::hold();
        }
    }

    let is_timely = untimely.is_none() && !api.is_ending.get();
    let witness = Witness { recorder, site, thread: row.id.load(Relaxed), is_timely };
    let outcome = inside(row, api, || match api.is_inherited.get() {
        true => Ok(call.pass_on()),
        false => admit(model, call, thread, witness).map(|()| forward(model, call, witness)),
    });
    match outcome {
        Ok(result) => {
            if is_timely
                && WANTS_FAILURES.load(Relaxed)
                && let Some(code) = call.error(result)
            {
                recorder.record_failure(site_now(call), code);
            }
            result
        }
        Err(Dead { fault, object }) => {
            recorder.record(fault, Some(object.subject()), Some(site_now(call)));
            call.answer(model.refusal_code(call, object.kind))
        }
    }
}

/// The fault in making this call at this time on this thread, whatever its arguments.
#[inline]
fn untimely(model: &dyn Model, call: &Call<'_>, thread: &Thread) -> Option<Fault> {
    let api = call.api();
    let is_exiting = thread.exiting.get();
    if call.effect().is_inert() || is_exiting && model.is_own_teardown(call) {
        None
    } else if api.is_inherited.get() {
        Some(Fault::AfterFork)
    } else if thread.works_for_driver() && model.is_forbidden_callback(call, thread) {
        Some(Fault::InCallback)
    } else if api.is_ending.get() {
        Some(if is_exiting { Fault::AfterHandlers } else { Fault::ThreadCalling })
    } else {
        (thread.locals_gone.get() == Some(api)).then_some(Fault::AfterThreadLocals)
    }
}

#[cold]
fn record_untimely(recorder: &Recorder, fault: Fault, call: &Call<'_>, site: Site) {
    let is_released = |&(kind, _): &_| call.effect() == Effect::Release(kind);
    let handle = call.handles().find(is_released).or_else(|| call.handles().next());
    // A forked child's objects are its parent's, whose sites are in another ledger.
    let handle = handle.filter(|_| !call.api().is_inherited.get());
    let life = handle.and_then(|(kind, handle)| call.api().objects().life(kind, handle));
    recorder.record(fault, life.map(|life| life.subject()), Some(site));
}

/// Checks the call's objects, and counts its retain or release. A release is counted first, since
/// another thread may be given the same address as soon as the driver has it.
fn admit(
    model: &dyn Model,
    call: &Call<'_>,
    thread: &Thread,
    witness: Witness,
) -> Result<(), Dead> {
    if !call.signature.takes_objects() {
        return Ok(());
    }
    let effect = call.effect();
    // This comes first, since the model may learn that a dead allocation's address is in use again.
    model.check_arguments(call)?;
    let lent = thread.callback.get().map(|callback| callback.lent);
    let mut objects = call.api().objects();
    call.handles().try_for_each(|(kind, handle)| {
        let Some(object) = objects.dead(kind, handle) else { return Ok(()) };
        if effect == Effect::Release(kind) {
            return Err(Dead::new(Fault::ReleasedTwice, object));
        } else if Some(handle) != lent {
            return Err(Dead::new(Fault::Used, object));
        } else if effect == Effect::Retain(kind) {
            objects.forget(kind, handle);
        }
        Ok(())
    })?;
    match effect {
        Effect::Retain(kind) => objects.retain(kind, call.args[0]),
        Effect::Release(kind) => {
            let handle = call.find(Arg::Handle(kind)).unwrap_or(0);
            let last = objects.live(kind, handle).filter(|object| object.references == 1);
            if let Some(mapped) = last.filter(|object| object.mappings > 0) {
                let subject = Some(mapped.life.subject());
                witness.recorder.record(Fault::ReleasedMapped, subject, Some(witness.site));
            }
            objects.release(kind, handle, witness.site);
        }
        _ => {}
    }
    Ok(())
}

fn forward(model: &dyn Model, call: &mut Call<'_>, witness: Witness) -> usize {
    let result = model.follow_objects(call, witness);
    let api = call.api();
    match (call.succeeded(result), call.effect()) {
        (true, Effect::Create(_)) => thread_locals::note_object_made(),
        (true, Effect::CreateUntracked(kinds)) => api.objects().forget_dead(kinds),
        // The object may have survived, so trying again is no double release.
        (false, Effect::Release(kind)) if !kind.is_only_counted && !api.is_ending.get() => {
            api.objects().forget(kind, call.find(Arg::Handle(kind)).unwrap_or(0))
        }
        _ => {}
    }
    result
}
