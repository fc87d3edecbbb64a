//! Level Zero's core API, and so SYCL on Intel's GPUs.

mod signatures;
mod work;

use std::time::Instant;

use super::widths::Widths;
use super::{Call, Front, Kind, Model, Name, Note, Signature, Unfinished};
use lastcall_protect::inject::Image;

static WIDTHS: Widths = Widths::new(include_str!("widths.txt"));

const NOT_READY: i32 = 1;

pub(super) struct LevelZero;

impl Model for LevelZero {
    fn name(&self) -> &'static str {
        "Level Zero"
    }

    fn front(&self, image: &Image<'_>) -> Option<Front> {
        let front = if is_loader(image) { Front::Vendor } else { Front::Embedded };
        (image.defines("zeInit") && image.defines("zeDriverGet")).then_some(front)
    }

    fn widths(&self) -> &'static Widths {
        &WIDTHS
    }

    fn describe(&self, name: Name) -> Signature {
        signatures::describe(name.text)
    }

    fn ended_code(&self) -> i32 {
        const UNINITIALIZED: i32 = 0x7800_0001;
        UNINITIALIZED
    }

    fn not_ready_code(&self) -> Option<i32> {
        Some(NOT_READY)
    }

    fn bad_handle_code(&self, _: &Call<'_>, kind: Kind) -> i32 {
        const INVALID_ARGUMENT: i32 = 0x7800_0004;
        const INVALID_NULL_HANDLE: i32 = 0x7800_0005;
        if kind == Kind::ZeMemory { INVALID_ARGUMENT } else { INVALID_NULL_HANDLE }
    }

    fn follows(&self, signature: &Signature) -> bool {
        work::follows(signature)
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

fn is_loader(image: &Image<'_>) -> bool {
    image.has_soname("libze_loader")
}
