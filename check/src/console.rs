//! What every subcommand tells its caller: a line on standard error, and an exit status.

use std::io::Write;

pub const CLEAN: u8 = 0;
pub const FINDINGS: u8 = 1;
pub const BAD_USAGE: u8 = 2;
pub const NO_DRIVER: u8 = 3;

/// Writes a line to standard error.
pub fn tell(message: &str) {
    let _ = std::io::stderr().write_all(format!("lastcall: {message}\n").as_bytes());
}
