//! The file through which a watched process tells the command what it did.
//!
//! The probe maps it shared and updates it in place, so it is current however the process ends.
//! It has a fixed size and is sparse. It holds counts by call site, and a log only of the exit. To
//! touch a hole on a full disk is a SIGBUS, so each part is given its space before it is used.
//!
//! Every field is an atomic integer and zero means "empty", so any bytes are a valid ledger. A
//! program can scribble on its own, so the reader trusts no index. The ledger knows no API: the names
//! of functions and of kinds of object are in it as text.

mod layout;
mod mapping;
pub mod memory;
mod packed;
mod request;
mod table;
mod terms;

pub use self::layout::{
    EVENTS, Event, FRAMES, FUNCTIONS, GpuLibrary, Ledger, Origin, PYTHON_FRAMES, RECENT_CALLS,
    Snapshot, Tally, ThreadRow,
};
pub use self::mapping::Mapping;
pub use self::packed::{Frame, PythonFrame, Site};
pub use self::request::{SNAPSHOT_SIGNALS, is_snapshot_request, request_snapshot};
pub use self::terms::{Fault, Happening, Phase, Pool, Rule, Wait};
