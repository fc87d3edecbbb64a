//! NVRTC, whose exit handlers crash a thread that is still compiling. It has no objects to follow
//! and no work to wait for, so its calls are held only to the rules about time.

use lastcall_protect::inject::Image;

use crate::probe::model::Effect::{Inert, ReleaseUntracked};
use crate::probe::model::{Api, Front, Model, Name, Returns, Row, Signature, rows};

static API: Api = Api::compiler("NVRTC", include_str!("widths.txt"));

static ROWS: &[Row] = rows! {
    nvrtcGetErrorString | nvrtcVersion() => Inert;
    nvrtcDestroyProgram(program) => ReleaseUntracked;
};
/// With a parameter, a call is no mere query, and has its stack taken.
static OTHERS: &[Row] = rows! { nvrtc(program); };

pub struct Nvrtc;

impl Model for Nvrtc {
    fn api(&self) -> &'static Api {
        &API
    }

    fn front(&self, image: &Image<'_>) -> Option<Front> {
        let is_front = image.has_soname("libnvrtc") && image.defines("nvrtcCompileProgram");
        is_front.then_some(Front::Vendor)
    }

    fn describe(&self, name: Name) -> Signature {
        let row = Row::find(ROWS, name.text).or_else(|| Row::find_by_prefix(OTHERS, name.text));
        let returns =
            if name.text == "nvrtcGetErrorString" { Returns::Pointer } else { Returns::Status };
        Signature::new(&API, name, row, returns)
    }
}
