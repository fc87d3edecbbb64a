//! Writes the findings and the story of each exit as one page, with no script and nothing to fetch.

mod pictures;

use super::page;
use super::wording::{
    Report, escape, finding_lines, main_frame, places, short_frame_text, source_line, story_title,
    summary,
};
use crate::findings::{Finding, Story};

const LONGEST_SOURCE_LINE: usize = 160;

/// The classes of the style sheet, and what their colours mean.
const TIMELINE_LEGEND: &[(&str, &str)] = &[
    ("phase", "a stage of the exit"),
    ("own", "the program's exit handlers and static destructors"),
    ("driver", "the driver shutting down"),
    ("call", "a driver call"),
    ("fault", "a finding"),
];
const OBJECTS_LEGEND: &[(&str, &str)] =
    &[("released", "released during exit"), ("leaked", "never released")];

pub fn write(report: &Report<'_>) -> String {
    let mut page = page::opening("lastcall check");
    // The verdict ends the text, and opens the page.
    let mut notes = summary(report);
    page.extend(
        notes.pop().map(|verdict| format!("<p class=\"verdict\">{}</p>\n", escape(&verdict))),
    );
    for (index, it) in report.findings.causes_first().into_iter().enumerate() {
        page += &finding(report, it, index == 0);
    }
    page.extend(notes.iter().map(|note| format!("<p class=\"note\">{}</p>\n", escape(note))));
    for (index, it) in report.findings.stories.iter().enumerate() {
        page += &story(it, index == 0);
    }
    page + "</html>\n"
}

fn open_if(is_open: bool) -> &'static str {
    if is_open { " open" } else { "" }
}

fn finding(report: &Report<'_>, finding: &Finding, is_open: bool) -> String {
    let lines: Vec<_> = finding_lines(report, finding).iter().map(|line| escape(line)).collect();
    let place = finding.main_stack().and_then(main_frame).map(|frame| {
        let source = source_line(frame).unwrap_or_default();
        let source: String = source.trim().chars().take(LONGEST_SOURCE_LINE).collect();
        format!(
            "<span class=\"place\">{}<code>{}</code></span>",
            escape(&short_frame_text(frame)),
            escape(&source)
        )
    });
    let unlined =
        || Some(format!("<span class=\"place\">{}</span>", escape(places(finding).first()?)));
    format!(
        "<details class=\"finding {}\"{}><summary>{}{}</summary><pre>{}</pre></details>\n",
        finding.rule().name(),
        open_if(is_open),
        lines[0],
        place.or_else(unlined).unwrap_or_default(),
        lines[1..].join("\n")
    )
}

fn legend(entries: &[(&str, &str)]) -> String {
    let entry =
        |(class, meaning): &(&str, &str)| format!("<span class=\"{class}\">{meaning}</span>");
    format!("<p class=\"legend\">{}</p>\n", entries.iter().map(entry).collect::<String>())
}

fn story(story: &Story, is_open: bool) -> String {
    let verdict = story.worst_rule.map_or("no finding", |rule| rule.name());
    let mut part = format!(
        "<details class=\"process\"{}><summary>The exit of {} [{verdict}]</summary>\n",
        open_if(is_open),
        escape(&story_title(story))
    );
    part += &match story.steps.is_empty() {
        true => "<p>It ended without calling <code>exit</code>.</p>\n".into(),
        false => legend(TIMELINE_LEGEND) + &pictures::timeline(story),
    };
    if story.has_gaps {
        part += "<p>There was no room for some events.</p>\n";
    }
    part += "<h3>The objects that were alive, each under the one that it was made from</h3>\n";
    part += &match story.objects.is_empty() {
        true => "<p>None.</p>\n".into(),
        false => legend(OBJECTS_LEGEND) + &pictures::object_graph(&story.objects),
    };
    part + "</details>\n"
}
