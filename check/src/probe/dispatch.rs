//! Every call of a redirected driver function arrives here.

use crate::probe::api::functions::{self, Function};
use crate::probe::api::{Call, Effect, Kind, STARTED, Thread, libraries};
use crate::probe::exit::fence::{Admission, Fence};
use crate::probe::exit::language::python;
use crate::probe::exit::observer::OBSERVER;
use crate::probe::thunk::Arguments;
use crate::probe::{exit, tracker};

pub(crate) fn dispatch(number: u16, args: &mut Arguments) -> usize {
    let function = functions::get(number.into()).expect("a thunk is handed out with its entry");
    // SAFETY: these are a thunk's arguments, and the width is its function's.
    unsafe { args.read_stack(function.width) };
    if function.is_routine()
        && let Some(result) = pass_quickly(function, args)
    {
        return result;
    }
    dispatch_fully(number, function, args)
}

/// The way of nearly every call in a protected process. A launch through the CUDA runtime makes
/// several, so each nanosecond here shows.
#[inline]
fn pass_quickly(function: &Function, args: &Arguments) -> Option<usize> {
    Thread::with(|thread| {
        let _pass = thread.is_programs_own().then(Fence::enter_if_open)??;
        // SAFETY: these are the arguments that the caller meant for this function.
        Some(thread.in_driver(function.signature.api, || unsafe { args.pass_to(function.real()) }))
    })
}

#[inline(never)]
fn dispatch_fully(number: u16, function: &'static Function, args: &mut Arguments) -> usize {
    if function.note_call() {
        libraries::pin(function.real());
    }
    let signature = &function.signature;
    let mut call = Call { number, signature, args, is_moot: false, function };
    Thread::with(|thread| {
        if thread.is_vendor_code(call.return_address()) {
            return call.pass_on();
        }
        if signature.effect.is_inert() {
            return forward(&mut call, thread);
        }
        STARTED.add(signature.api);
        if !thread.is_watched.get() {
            exit::watch_thread(thread);
        }
        let fence = if signature.api.is_driver() { Fence::for_call() } else { Fence::active() };
        let is_observed = OBSERVER.get().is_some();
        if makes_room_for_work(function) && (fence.is_some() || is_observed) {
            python::watch(before_python_ends);
        } else if function.is_plain && fence.is_some() && !is_observed {
            function.set_routine();
        }
        match fence {
            Some(fence) => forward_through(fence, &mut call, thread),
            None => forward(&mut call, thread),
        }
    })
}

#[inline]
fn forward_through(fence: &Fence, call: &mut Call<'_>, thread: &Thread) -> usize {
    let Admission::Granted(_pass) = fence.admit(call, thread) else {
        return call.answer(call.api().model().ended_code());
    };
    let result = forward(call, thread);
    if thread.exiting.get() {
        fence.exit_leaves_driver();
    }
    result
}

#[inline]
fn forward(call: &mut Call<'_>, thread: &Thread) -> usize {
    thread.in_driver(call.api(), || {
        let result = match OBSERVER.get() {
            Some(observer) => observer.call(call, thread),
            None if call.function.is_plain && !call.is_moot => return call.pass_on(),
            None if Fence::active().is_none() => call.pass_on(),
            None => tracker::forward(call, None),
        };
        if call.signature.effect.is_lookup() && call.succeeded(result) {
            return call.api().model().wrap_lookup(call, result);
        }
        result
    })
}

/// A host may start Python at any time, so each new context is an occasion to look for it. Level
/// Zero has a default context, so there a command list is one too.
fn makes_room_for_work(function: &Function) -> bool {
    matches!(
        function.signature.effect,
        Effect::Create(Kind::ClContext | Kind::CuContext | Kind::ZeContext | Kind::ZeList)
            | Effect::CuRetainPrimary
    )
}

fn before_python_ends() {
    if let Some(fence) = Fence::active() {
        fence.pause();
    }
    if let Some(observer) = OBSERVER.get() {
        observer.python_ends();
    }
}
