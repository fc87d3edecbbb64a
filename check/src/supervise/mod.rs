//! Runs a program with the probe, so that it gets the signals that it would get alone, and waits for it.

mod processes;
mod signals;
mod snapshots;
mod supervisor;
pub mod witness;

pub use self::processes::parent_of;
pub use self::signals::end_by;
pub use self::supervisor::{Run, Supervisor};
