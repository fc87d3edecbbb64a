//! Tests that hold your own code to a clean ending. They need no test runner of their own, and
//! run in parallel under `cargo test` or nextest.
//!
//! - A [`LeakTest`] fails if a closure leaves an object alive.
//! - An [`ExitTest`] runs a closure or a command in child processes, and judges how each ends.

mod child;
mod exit;
mod group;
mod leak;
mod seed;
mod signal;
mod summary;

pub use self::exit::ExitTest;
pub use self::leak::LeakTest;
pub use self::seed::linger;
pub use self::summary::{Ending, Run, Summary};

/// What a test's closure returns, so that it can use `?` on any error.
type Outcome = Result<(), Box<dyn std::error::Error>>;
