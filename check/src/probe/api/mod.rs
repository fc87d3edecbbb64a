//! The APIs. All that is known of one is in its folder, and a new one is a folder and a line here.
//!
//! | File | Holds |
//! |---|---|
//! | `kinds.rs` | the API itself, and its kinds of object |
//! | `rows.rs` | the functions that take or make objects, with the role of each parameter |
//! | `widths.txt` | every function of the headers. The test `headers` writes it, and checks the rows |
//! | `work.rs` | where work can be in flight, and how to wait for it |
//! | `objects.rs` | what the rows cannot say of objects |
//! | `memory.rs` | how much memory each call takes or gives back |
//! | `mod.rs` | the [`Model`], which joins them |

pub mod cuda;
pub mod level_zero;
pub mod nvrtc;
pub mod opencl;

use super::model::{Api, Model};

pub static MODELS: &[&dyn Model] =
    &[&cuda::Cuda, &opencl::OpenCl, &level_zero::LevelZero, &nvrtc::Nvrtc];

/// The APIs that this process, or the one it was forked from, has called.
pub fn started() -> impl Iterator<Item = &'static dyn Model> + Clone {
    MODELS.iter().copied().filter(|model| model.api().is_started.get())
}

/// The model of `api`, if it has been called.
pub fn started_model(api: &Api) -> Option<&'static dyn Model> {
    started().find(|model| model.api() == api)
}
