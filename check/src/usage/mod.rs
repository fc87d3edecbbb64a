//! Who held how much memory, as plain data that is made from the ledgers of `lastcall memory`.
//!
//! `read` adds up the stacks of a ledger by `holder`, which is mostly a line of the user's, and
//! `growth` judges the history of each.

mod data;
mod growth;
mod holder;
mod read;

pub use self::data::{Amount, Device, Ending, PoolUse, Row, Usage};
pub use self::holder::{Holder, outside_frameworks};
pub use self::read::devices;
