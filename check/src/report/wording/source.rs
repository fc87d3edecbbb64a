//! The text of a line of the program's source.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use crate::findings::Location;

/// How far into a file a line is looked for.
const MOST_BYTES: u64 = 64 << 20;

/// The line that a frame is at, if its file is on this machine.
pub fn source_line(frame: &Location) -> Option<String> {
    let path = Some(Path::new(frame.file.as_deref()?)).filter(|path| path.is_file())?;
    let mut lines = BufReader::new(File::open(path).ok()?.take(MOST_BYTES)).split(b'\n');
    let line = lines.nth(frame.line?.checked_sub(1)? as usize)?.ok()?;
    Some(String::from_utf8_lossy(&line).trim_end().into())
}
