//! Writes findings as JUnit's XML: a test case for each, and one for each rule that was kept.

use std::collections::HashMap;

use super::wording::{Report, escape, finding_lines, message};
use crate::ledger::Rule;

pub fn write(report: &Report<'_>) -> String {
    let findings = report.findings;
    let mut cases = Vec::new();
    let mut times_named = HashMap::new();
    // GitLab shows only one of the cases that have the same class and name.
    let mut add = |class: &'static str, name: &str, body: String| {
        let times: &mut u32 = times_named.entry((class, name.to_owned())).or_default();
        *times += 1;
        let name = if *times == 1 { escape(name) } else { format!("{} #{times}", escape(name)) };
        cases.push(format!(
            "    <testcase classname=\"lastcall.{class}\" name=\"{name}\">{body}</testcase>\n"
        ));
    };
    for finding in findings.causes_first() {
        let rule = finding.rule().name();
        let lines: Vec<_> = finding_lines(report, finding).iter().map(|it| escape(it)).collect();
        let message = escape(&message(finding));
        let failure = format!(
            "<failure type=\"{rule}\" message=\"{message}\">{}</failure>",
            lines.join("\n")
        );
        add(rule, &finding.signature(), failure);
    }
    let mut errors = findings.unseen.clone();
    errors.extend(report.misses_gpu().then(|| "no use of a GPU driver was seen".into()));
    for why in &errors {
        add("check", why, format!("<error message=\"{}\"/>", escape(why)));
    }
    for rule in Rule::WORST_FIRST {
        if findings.all().iter().all(|finding| finding.rule() != rule) {
            add(rule.name(), "no finding", String::new());
        }
    }
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  \
         <testsuite name=\"lastcall\" tests=\"{}\" failures=\"{}\" errors=\"{}\">\n{}  \
         </testsuite>\n</testsuites>\n",
        cases.len(),
        findings.all().len(),
        errors.len(),
        cases.concat()
    )
}
