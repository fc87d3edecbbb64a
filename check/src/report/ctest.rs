//! Writes the log that `ctest -T memcheck` reads, when its checker's type is `CudaSanitizer`.
//!
//! CTest counts each line that starts with nine equals signs and a capitalized word as a defect of
//! that name. It shows the other lines as they are.

use super::wording::{Report, finding_lines, printable, summary};

pub fn write(report: &Report<'_>) -> String {
    let mark = |name: &str| format!("========= {}{}", name[..1].to_uppercase(), &name[1..]);
    let mut lines = Vec::new();
    for finding in report.findings.causes_first() {
        lines.push(mark(finding.rule().name()));
        lines.extend(finding_lines(report, finding));
    }
    lines.extend(report.findings.unseen.iter().map(|_| mark("unchecked process")));
    lines.extend(summary(report));
    lines.iter().map(|line| printable(line) + "\n").collect()
}
