//! Writes memory by line for people. The answer comes first.

use super::words::{Section, device_section, notes, verdict};
use crate::report::wording::printable;
use crate::usage::Usage;

pub fn write(usage: &Usage) -> String {
    let devices = usage.devices.iter().map(|device| device_section(usage, device));
    let notes = notes(usage).into_iter().map(|heading| Section { heading, lines: Vec::new() });
    let mut text = String::new();
    for Section { heading, lines } in verdict(usage).into_iter().chain(devices).chain(notes) {
        text += &format!("lastcall: {}\n", printable(&heading));
        text.extend(lines.iter().map(|line| format!("  {}\n", printable(line))));
        if !lines.is_empty() {
            text.push('\n');
        }
    }
    text
}
