//! Writes findings for people.

use super::wording::{
    Report, finding_lines, printable, step_text, step_time, story_title, summary,
};
use crate::findings::{Act, Story};

pub fn write(report: &Report<'_>) -> String {
    let mut lines = Vec::new();
    for finding in report.findings.causes_first() {
        lines.extend(finding_lines(report, finding));
        lines.push(String::new());
    }
    if report.has_timeline {
        lines.extend(report.findings.stories.iter().flat_map(story_lines));
    }
    // The findings of one test have no outcome, and need no summary.
    if !report.outcomes.is_empty() {
        lines.extend(summary(report));
    }
    let line = |line: &String| match line.is_empty() || line.starts_with(' ') {
        true => format!("{}\n", printable(line)),
        false => format!("lastcall: {}\n", printable(line)),
    };
    lines.iter().map(line).collect()
}

fn story_lines(story: &Story) -> Vec<String> {
    let mut lines = vec![format!("the exit of {}", story_title(story))];
    for step in &story.steps {
        let indent =
            if matches!(step.act, Act::Phase(_) | Act::Handlers { .. }) { "" } else { "  " };
        lines.push(format!(
            "  {:>10}  thread {}  {indent}{}",
            step_time(step),
            step.thread,
            step_text(step)
        ));
    }
    if story.steps.is_empty() {
        lines.push("  it ended without calling `exit`".into());
    }
    if story.has_gaps {
        lines.push("  there was no room for some events".into());
    }
    lines.push(String::new());
    lines
}
