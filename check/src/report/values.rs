//! The values that every JSON report writes alike.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde_json::{Value, json};

use crate::findings::{Location, Process};

pub fn status(status: ExitStatus) -> Value {
    json!({ "code": status.code(), "signal": status.signal() })
}

pub fn process(process: &Process) -> Value {
    json!({ "id": process.id, "arguments": process.arguments, "rank": process.rank })
}

pub fn frame(frame: &Location) -> Value {
    let Location { function, file, line, library, offset, .. } = frame;
    let offset = (library.is_some() || file.is_none()).then(|| format!("{offset:#x}"));
    json!({ "function": function, "file": file, "line": line, "library": library, "offset": offset })
}
