//! Threads, jobs and waiting. Whatever the protocol relies on goes through [`sync`], so that loom
//! can run the library's threads as threads of its models.

mod catch;
mod exit;
mod host;
mod pool;
pub(crate) mod sync;
mod wait;

pub(crate) use self::catch::catch;
pub(crate) use self::host::Host;
pub(crate) use self::pool::{Executor, Job};
pub(crate) use self::wait::{Backoff, Notify, Stall};
