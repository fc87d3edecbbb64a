//! Who held how much memory, as plain data that is made from the ledgers of `lastcall memory`.
//!
//! `read` takes the `totals` of each stack, and `rows` adds them up by `holder`, which is mostly a line
//! of the user's. `growth` judges the history of each.

mod data;
mod growth;
mod holder;
mod read;
mod rows;
mod totals;

pub use self::data::{Amount, Device, Ending, PoolUse, Row, Usage};
pub use self::holder::{Holder, outside_frameworks};
pub use self::read::devices;
