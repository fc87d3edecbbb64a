//! OpenCL, through any loader.

mod events;
mod signatures;
mod work;

use std::time::Instant;

use super::widths::Widths;
use super::{Api, Arg, Call, Front, Kind, Model, Name, Note, Signature, Unfinished, functions};
use lastcall_protect::inject::Image;

static WIDTHS: Widths = Widths::new(include_str!("widths.txt"));

pub(super) struct OpenCl;

impl Model for OpenCl {
    fn name(&self) -> &'static str {
        "OpenCL"
    }

    /// A loader that a Python wheel carries has a suffix, but keeps the start of its name.
    fn front(&self, image: &Image<'_>) -> Option<Front> {
        let front = if image.has_soname("libOpenCL") { Front::Vendor } else { Front::Embedded };
        (image.defines("clGetPlatformIDs") && image.defines("clFinish")).then_some(front)
    }

    fn widths(&self) -> &'static Widths {
        &WIDTHS
    }

    fn describe(&self, name: Name) -> Signature {
        signatures::describe(name.text)
    }

    fn wrap_lookup(&self, call: &Call<'_>, result: usize) -> usize {
        let wrap = |(text, width)| {
            let name = Name { is_looked_up: true, ..Name::exported(text) };
            functions::wrap(Api::OpenCl, name, width, result)
        };
        call.looked_up_name().and_then(|name| WIDTHS.find(name)).and_then(wrap).unwrap_or(result)
    }

    fn ended_code(&self) -> i32 {
        const INVALID_OPERATION: i32 = -59;
        INVALID_OPERATION
    }

    /// These are `CL_INVALID_CONTEXT` and its like.
    fn bad_handle_code(&self, call: &Call<'_>, kind: Kind) -> i32 {
        const INVALID_EVENT_WAIT_LIST: i32 = -57;
        match kind {
            Kind::ClContext => -34,
            Kind::ClQueue => -36,
            Kind::ClMemory => -38,
            Kind::ClSampler => -41,
            Kind::ClProgram => -44,
            Kind::ClKernel => -48,
            _ if call.position(Arg::EventOut).is_some() => INVALID_EVENT_WAIT_LIST,
            _ => -58,
        }
    }

    /// Any call may have to wait for a drain that is still inside the driver.
    fn follows(&self, _: &Signature) -> bool {
        true
    }

    fn forward(&self, call: &mut Call<'_>, note: Option<Note>) -> usize {
        work::forward(call, note)
    }

    fn unfinished(&self) -> Vec<Unfinished> {
        work::unfinished()
    }

    fn drain(&self, limit: Instant) -> bool {
        work::drain(limit)
    }
}
