//! `lastcall memory`: counts what each stack holds of each device's memory. It changes no call.
//!
//! `calls` hears of the driver's allocations, and `pytorch`, `cupy` and `handles` of what the pools above
//! the driver do with them. All go through `session` to `books`, which has an `account` for each device.

mod account;
mod books;
mod calls;
mod clock;
mod cupy;
mod ending;
mod handles;
mod pools;
mod pytorch;
mod session;

use std::sync::atomic::Ordering::Relaxed;

use lastcall_protect::inject::{Image, Redirects};

pub use self::calls::call;
pub use self::ending::{HOOKS, exit_begins};
pub use self::handles::note_cached;
use super::model::functions;
use super::record::{Recorder, python};
use super::scan;
use crate::ledger::memory::now;

/// Call it before the drivers' functions are redirected.
pub fn prepare() {
    session::STARTED.store(now(), Relaxed);
    functions::wrap_only(calls::is_wanted);
    scan::on_each_image(adopt);
    python::on_end(ending::python_ends);
}

fn adopt(image: &Image<'_>, redirects: &mut Redirects) {
    pytorch::adopt(image, redirects);
    cupy::adopt(image);
    // It may lie where a library was that has been unloaded.
    Recorder::existing().inspect(|recorder| recorder.stacks.forget_addresses());
}
