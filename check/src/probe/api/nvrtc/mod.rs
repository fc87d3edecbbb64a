//! NVRTC, whose exit handlers crash a thread that is still compiling. It has no objects to follow
//! and no work to drain, so only its calls are fenced.

use std::time::Instant;

use super::widths::Widths;
use super::{Api, Arg, Call, Effect, Front, Kind, Model, Name, Note, Signature, Unfinished};
use lastcall_protect::inject::Image;

static WIDTHS: Widths = Widths::new(include_str!("widths.txt"));

pub(super) struct Nvrtc;

impl Model for Nvrtc {
    fn name(&self) -> &'static str {
        "NVRTC"
    }

    fn front(&self, image: &Image<'_>) -> Option<Front> {
        let is_front = image.has_soname("libnvrtc") && image.defines("nvrtcCompileProgram");
        is_front.then_some(Front::Vendor)
    }

    fn widths(&self) -> &'static Widths {
        &WIDTHS
    }

    fn describe(&self, name: Name) -> Signature {
        let effect = match name.text {
            "nvrtcGetErrorString" | "nvrtcVersion" => Effect::Inert,
            "nvrtcDestroyProgram" => Effect::ReleaseUntracked,
            _ => Effect::Use,
        };
        Signature {
            api: Api::Nvrtc,
            effect,
            // The program, mostly. It is not followed.
            args: &[Arg::Other],
            callback: None,
            returns_pointer: name.text == "nvrtcGetErrorString",
            ends_cuda_runtime: false,
        }
    }

    fn ended_code(&self) -> i32 {
        const INTERNAL_ERROR: i32 = 11;
        INTERNAL_ERROR
    }

    fn bad_handle_code(&self, _: &Call<'_>, _: Kind) -> i32 {
        const INVALID_PROGRAM: i32 = 4;
        INVALID_PROGRAM
    }

    fn follows(&self, _: &Signature) -> bool {
        false
    }

    fn forward(&self, call: &mut Call<'_>, _: Option<Note>) -> usize {
        call.pass_on()
    }

    fn unfinished(&self) -> Vec<Unfinished> {
        Vec::new()
    }

    fn drain(&self, _: Instant) -> bool {
        true
    }
}
