//! The exit guard: one teardown of every graph, whichever trigger fires first.
//!
//! Exit handlers run newest first, and drivers go on registering theirs long after they load,
//! some from their own threads. A guard that runs after one of those is worse than none, so
//! several [triggers](crate::sys::Triggers) are kept ahead of them.
//!
//! This layer has the library's one global, and its one constructor. The layers below get what they
//! need of it as arguments.

mod load;
mod process;
mod report_file;
mod run;
mod triggers;
mod watch;

#[cfg(loom)]
pub use self::triggers::join_threads;
pub use self::triggers::{on_exit, rearm_guard, run_guard};
pub use self::watch::{GuardWatch, keep_guard_newest};
