//! OpenCL, through any loader.

mod events;
pub mod kinds;
mod memory;
mod objects;
mod rows;
mod work;

use std::time::Instant;

use lastcall_protect::inject::Image;

use self::kinds::{API, EVENT};
use self::rows::EVENT_OUT;
use crate::probe::model::memory::Allocator;
use crate::probe::model::objects::{Dead, Witness};
use crate::probe::model::{
    Api, Arg, Call, Effect, Front, Kind, Model, Name, Note, Signature, Thread, Unfinished, When,
    functions,
};

pub struct OpenCl;

impl Model for OpenCl {
    fn api(&self) -> &'static Api {
        &API
    }

    /// A loader that a Python wheel carries has a suffix, but keeps the start of its name.
    fn front(&self, image: &Image<'_>) -> Option<Front> {
        let front = if image.has_soname("libOpenCL") { Front::Vendor } else { Front::Embedded };
        (image.defines("clGetPlatformIDs") && image.defines("clFinish")).then_some(front)
    }

    fn describe(&self, name: Name) -> Signature {
        rows::describe(name)
    }

    fn wrap_lookup(&self, call: &Call<'_>, result: usize) -> usize {
        let wrap = |(text, width)| {
            let name = Name { is_looked_up: true, ..Name::exported(text) };
            functions::wrap(&Self, name, width, result)
        };
        call.looked_up_name()
            .and_then(|name| API.widths.find(name))
            .and_then(wrap)
            .unwrap_or(result)
    }

    fn allocator(&self) -> Option<&dyn Allocator> {
        Some(self)
    }

    fn follow_work(&self, call: &mut Call<'_>, note: Option<Note>) -> usize {
        work::forward(call, note)
    }

    fn unfinished(&self) -> Vec<Unfinished> {
        work::unfinished()
    }

    fn drain(&self, limit: Instant) -> bool {
        work::drain(limit)
    }

    fn check_arguments(&self, call: &Call<'_>) -> Result<(), Dead> {
        objects::KERNEL_ARGUMENTS.check(call)
    }

    fn follow_objects(&self, call: &mut Call<'_>, witness: Witness) -> usize {
        objects::follow(self, call, witness)
    }

    fn refusal_code(&self, call: &Call<'_>, kind: &'static Kind) -> i32 {
        const INVALID_EVENT_WAIT_LIST: i32 = -57;
        let is_in_wait_list = *kind == EVENT && call.position(EVENT_OUT).is_some();
        if is_in_wait_list { INVALID_EVENT_WAIT_LIST } else { kind.bad_handle_code }
    }

    /// The specification forbids the calls that block, and those that make a context or a queue.
    fn is_forbidden_callback(&self, call: &Call<'_>, thread: &Thread) -> bool {
        let waits_for_build = call
            .signature
            .callback
            .is_some_and(|(index, callback)| callback.when == When::Built && call.args[index] == 0);
        let blocks = match call.effect() {
            Effect::Wait => true,
            Effect::Create(kind) if kind.takes_work => true,
            _ => waits_for_build || call.find(Arg::Blocking).is_some_and(|flag| flag as u32 != 0),
        };
        blocks && thread.is_restricted_by(&API)
    }
}
