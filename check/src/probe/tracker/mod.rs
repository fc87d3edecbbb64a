//! Knows what work and which callbacks are unfinished, in every API, and waits for them.
//!
//! Protection and `lastcall check` both pass their calls through here. The latter attaches a
//! [`Note`] to each, and so can ask which commands are unfinished.

pub mod callback;
mod drain;

pub(crate) use self::drain::Drain;
use crate::probe::api::{Arg, Call, Effect, INHERITED, Note};

/// Passes on a call of the program's. A call with a note may get calls of lastcall's own added.
pub fn forward(call: &mut Call<'_>, note: Option<Note>) -> usize {
    if call.is_moot {
        return succeed(call);
    }
    // A forked child has its parent's queues on record, and perhaps their locks taken.
    if INHERITED.has(call.api()) {
        return call.pass_on();
    }
    let wrapped = callback::wrap(call, note);
    let result = call.api().model().forward(call, note);
    if let Some(wrapped) = wrapped.filter(|_| !call.succeeded(result)) {
        wrapped.cancel();
    }
    result
}

fn succeed(call: &Call<'_>) -> usize {
    if call.signature.effect == Effect::CuBind
        && let Some(context) = call.find(Arg::Out).filter(|&pointer| pointer != 0)
    {
        // SAFETY: the driver would write the current context there. Now there is none.
        unsafe { (context as *mut usize).write(0) };
    }
    call.answer(0)
}
