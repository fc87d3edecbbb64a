//! What `lastcall check` found, as plain data that is made from the ledgers of a run.
//!
//! `verdict` reads a run, with `resolve` for its stacks and `crash`, `hang` and `story` for the end of
//! each process. `collection` folds the repeats of all runs, less what `suppress` covers.

mod collection;
mod crash;
mod finding;
mod hang;
mod late_use;
mod location;
pub mod names;
mod outcome;
mod owner;
mod resolve;
mod signature;
mod stack;
mod story;
pub mod suppress;
mod symbols;
mod tally;
pub mod verdict;

pub use self::collection::Findings;
pub use self::finding::{
    Cause, Finding, GpuLibrary, Hang, LastCalls, LateUse, Leak, Moment, ObjectKind, Process,
    Standstill, Thread, ThreadGroup,
};
pub use self::location::{Location, Owner};
pub use self::outcome::{LiveProcess, LiveThread, Outcome};
pub use self::owner::OwnCode;
pub use self::resolve::Resolver;
pub use self::stack::{Role, Stack};
pub use self::story::{Act, Objects, Step, Story};
pub use self::symbols::Symbols;
