//! Writes memory by line as one page, with no script and nothing to fetch.

use super::chart::{self, Colours};
use super::flame;
use super::words::{Section, device_section, notes, verdict};
use crate::report::page;
use crate::report::wording::escape;
use crate::usage::Usage;

pub fn write(usage: &Usage) -> String {
    let mut page = page::opening("lastcall memory");
    for Section { heading, lines } in verdict(usage) {
        page += &format!("<p class=\"verdict\">{}</p>\n{}", escape(&heading), block(&lines));
    }
    for device in &usage.devices {
        let Section { heading, lines } = device_section(usage, device);
        let colours = Colours::new(device);
        page += &format!("<h2>{}</h2>\n", escape(&heading));
        page += "<h3>Over time, by line <small>The thin line is the most in use between two samples.</small></h3>\n";
        page += &chart::figure(device, &colours);
        page += "<h3>At the peak, by caller</h3>\n";
        page += &flame::figure(device, &colours);
        page += &block(&lines);
    }
    page.extend(
        notes(usage).iter().map(|note| format!("<p class=\"note\">{}</p>\n", escape(note))),
    );
    page + "</html>\n"
}

fn block(lines: &[String]) -> String {
    let lines: Vec<_> = lines.iter().map(|line| escape(line)).collect();
    if lines.is_empty() { String::new() } else { format!("<pre>{}</pre>\n", lines.join("\n")) }
}
