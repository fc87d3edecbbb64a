//! Teardowns: a shutdown, the release of a subtree, and what the exit guard does.
//!
//! The thread that asks only coordinates. It hands hooks, drains and releases to other threads
//! and watches the clock, so nothing that they do can keep it past the deadline. At exit there
//! are two more reasons: the exiting thread has lost its thread-locals, which some drivers write to
//! in a release, and it may hold the lock of standard output or of a logger.
//!
//! - `plan` decides, from a survey of the sealed nodes, what may be drained or released. It is pure.
//! - `sweep` carries one plan out, and `sweeper` keeps a sweep going.
//! - `stages` puts that in order with the hooks, the gate and the callbacks.
//!
//! Nothing here is `unsafe`. A wrong plan could release a node too early for the device, but the
//! graph would still refuse to release one that a thread can reach.

mod entry;
mod hooks;
mod plan;
mod progress;
mod stages;
mod sweep;
mod sweeper;

pub(crate) use self::entry::shut_down_at_exit;
