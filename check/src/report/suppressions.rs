//! Writes a suppressions file that covers these findings, and no others.

use std::collections::BTreeMap;

use super::wording::Report;
use crate::ledger::Rule;

pub fn write(report: &Report<'_>) -> String {
    let mut counts = BTreeMap::<_, (Rule, u64)>::new();
    for finding in report.findings.all() {
        let rule = finding.rule();
        let (_, count) = counts.entry((rule.rank(), finding.signature())).or_insert((rule, 0));
        *count = count.saturating_add(finding.count);
    }
    let mut text =
        "# Known findings, for `lastcall check --suppressions`. Delete a line once it is mended.\n"
            .to_owned();
    for ((_, signature), (rule, count)) in counts {
        // How often another fault repeats is a matter of timing.
        let limit = if rule == Rule::Leak { format!(" max:{count}") } else { String::new() };
        text += &format!("{}{limit} stack:{signature}\n", rule.name());
    }
    text
}
