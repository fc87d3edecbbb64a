//! Enters the driver's allocations and releases in the books.

use super::books::{Books, Owner, Released};
use super::session::Session;
use super::{cupy, pytorch};
use crate::ledger::{Pool, Site};
use crate::probe::api;
use crate::probe::model::memory::{Change, Request};
use crate::probe::model::objects::Key;
use crate::probe::model::{Call, Effect, Model, Signature, Thread};

pub fn is_wanted(signature: &Signature) -> bool {
    let model = api::MODELS.iter().find(|model| model.api() == signature.api);
    model.and_then(|model| model.allocator()).is_some_and(|it| it.is_wanted(signature))
}

/// Passes on every call as it is.
pub fn call(model: &'static dyn Model, call: &mut Call<'_>, _: &Thread) -> usize {
    let is_followed =
        !call.api().is_inherited.get() && !matches!(call.effect(), Effect::Lookup { .. });
    let Some(allocator) = model.allocator().filter(|_| is_followed) else { return call.pass_on() };
    let (number, name, caller) = (call.number, call.name(), call.args.caller);
    let mut released = Vec::new();
    let result = allocator.follow(call, &mut |change| {
        Session::with(|session| {
            let site = || {
                session.recorder.name_function(number, name);
                session.recorder.site(number, caller)
            };
            enter(session, change, site, &mut released);
        });
    });
    if !call.succeeded(result) && !released.is_empty() {
        Session::with(|session| {
            session.edit(|books| released.into_iter().rev().for_each(|it| books.restore(it)));
        });
    }
    result
}

fn enter(session: &Session, change: Change, site: impl Fn() -> Site, released: &mut Vec<Released>) {
    let mut release = |keys: &dyn Fn(&Books) -> Vec<Key>| {
        session.edit(|books| {
            released.extend(keys(books).into_iter().filter_map(|it| books.release(it)))
        });
    };
    match change {
        Change::Allocated(key, request) => {
            let Request { place, bytes, context, .. } = request;
            let owner = calling_pool(&request)
                .map_or_else(|| Owner::Stack(Pool::Driver, site()), Owner::Reserve);
            session.allocate(place, |books| books.allocate(key, place, owner, bytes, context));
        }
        // A pool frees what is idle and tries again, and says itself if that does not help.
        Change::Refused(request) if calling_pool(&request).is_some() => {}
        Change::Refused(request) => session.refuse(request.place, request.bytes, site()),
        Change::Shared { new, whole } => session.edit(|books| books.share(new, whole)),
        Change::Retained(key) => session.edit(|books| books.retain(key)),
        Change::Released(key) => release(&|_| vec![key]),
        Change::Unmapped(range) => release(&|books| books.keys_in(range.clone())),
        Change::ContextEnded(context) => release(&|books| books.keys_of(context)),
    }
}

/// The pool that is making this request, if it is one that tells what it lends.
fn calling_pool(request: &Request) -> Option<Pool> {
    request.place.device?;
    if cupy::is_calling() {
        Some(Pool::CuPy)
    } else {
        // With stream-ordered memory, PyTorch asks the driver for each tensor.
        (!request.is_stream_ordered && pytorch::is_calling()).then_some(Pool::PyTorch)
    }
}
