//! Writes this process's ledger: calls, stacks, faults and the timeline. It knows no API.

pub mod file;
mod fingerprint;
mod frame;
mod mapped;
pub mod origin;
pub mod process;
pub mod python;
mod recorder;
pub mod snapshot;
pub mod stack;
mod texts;
mod timeline;
mod unwind;

pub use self::fingerprint::QuickMap;
pub use self::mapped::is_mapped;
pub use self::recorder::{Recorder, Subject};
pub use self::unwind::{is_called_from, is_in_signal_handler, prepare_unwinder};
