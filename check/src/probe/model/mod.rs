//! What every API is described with. An API's own folder in `api` fills it in.
//!
//! A *front* is a library that exports an API to programs: libcuda, NVRTC, or the loader of OpenCL
//! or of Level Zero. The *vendor* is such a library and whatever it loads. No lock is held here while
//! a call of the program's is in a driver.

mod api;
mod call;
pub mod callback;
pub mod functions;
mod interface;
pub mod kernel_arguments;
mod kind;
pub mod libraries;
pub mod memory;
pub mod objects;
mod own_call;
mod poll;
mod signature;
mod thread;
mod widths;

pub use self::api::Api;
pub use self::call::{Call, Note};
pub use self::interface::{Front, Model, Unfinished};
pub use self::kind::Kind;
pub use self::own_call::OwnCall;
pub(crate) use self::own_call::own_call;
pub use self::poll::{BlockingCall, POLL, poll_until};
pub(crate) use self::signature::rows;
pub use self::signature::{Arg, Callback, Effect, Name, Returns, Row, Signature, When};
pub use self::thread::{InCallback, Thread};
pub use self::widths::Widths;
