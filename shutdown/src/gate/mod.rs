//! The gate: hazard pointers that tell which resources other threads are using.
//!
//! A "closing" flag alone stops no crash, because a thread that has just checked it is still on
//! its way into the driver. So each side writes first and reads second:
//!
//! ```text
//! a thread that enters                 a thread that releases
//!   1. writes a mark in its record       1. seals the latch         -> Sealed
//!   2. fence(SeqCst)                     2. fence(SeqCst)
//!   3. reads the latch                   3. reads all records       -> Scan
//!      sealed? clears the mark              no mark on the latch?   -> Vacant
//! ```
//!
//! One of the two fences comes first. So either the entering thread sees the seal and backs out,
//! or the scan sees its mark. A seal is never undone, and a mark never moves, so a latch that a
//! scan found without a mark stays so. [`Vacant`] is the proof of that, and only [`Scan`] makes it.
//!
//! A mark is cleared with `Release` and scanned with `Acquire`, so all that a thread did under its
//! pass comes before the release.
//!
//! Safety rests on that alone. [`Phase::Closing`] is a courtesy that comes first, so that an
//! operation made of several passes is not cut off halfway.

mod entry;
mod hazards;
mod latch;
mod pass;
mod seal;

pub use self::entry::Gate;
pub(crate) use self::hazards::{Activity, Hazards, Mark, Record};
pub(crate) use self::latch::{Latch, Phase, Tag};
pub use self::pass::{Pass, Refusal};
pub(crate) use self::seal::{Scan, Sealed, Users, Vacant};
