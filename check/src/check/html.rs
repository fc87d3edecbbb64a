//! Writes the findings and the story of each exit as one page, with no script and nothing to fetch.

use super::finding::Findings;
use super::report::{finding_lines, summary};
use super::story::{Class, Objects, Story};
use super::supervise::Ending;
use crate::cli::printable;

/// In pixels. The pictures' font is 12 pixels high, and its characters are all equally wide.
const LINE: usize = 15;
const CHARACTER: f64 = 7.3;
const GAP: usize = 6;
const TIME_WIDTH: usize = 90;
const PAGE_WIDTH: usize = 1200;
const NARROWEST_LANE: usize = 220;
const INDENT: usize = 32;

/// Makes any text safe in HTML and in XML, between tags or in quotes.
pub fn escape(text: &str) -> String {
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// Breaks text into lines of at most `width` characters, at spaces where it can.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines = vec![String::new()];
    for word in printable(text).split(' ') {
        for part in Vec::from_iter(word.chars()).chunks(width) {
            match lines.last_mut() {
                Some(line) if line.is_empty() => line.extend(part),
                Some(line) if line.chars().count() + part.len() < width => {
                    line.extend([' '].iter().chain(part))
                }
                _ => lines.push(part.iter().collect()),
            }
        }
    }
    lines
}

/// A picture that grows downwards.
#[derive(Default)]
struct Picture {
    shapes: String,
    height: usize,
}

impl Picture {
    /// Adds a box with text below all others.
    fn add_box(&mut self, class: &str, x: usize, width: usize, text: &str) {
        let lines = wrap(text, ((width - 2 * GAP) as f64 / CHARACTER) as usize);
        let (y, height) = (self.height, lines.len() * LINE + GAP);
        self.shapes += &format!(
            r#"<rect class="{class}" x="{x}" y="{y}" width="{width}" height="{height}" rx="3"/>"#
        );
        for (index, line) in lines.iter().enumerate() {
            self.add_text("", x + GAP, y + index * LINE, line);
        }
        self.height += height + GAP;
    }

    fn add_text(&mut self, class: &str, x: usize, top: usize, text: &str) {
        self.shapes += &format!(
            "<text class=\"{class}\" x=\"{x}\" y=\"{}\">{}</text>\n",
            top + LINE,
            escape(text)
        );
    }

    fn finish(self, width: usize, background: &str) -> String {
        let Self { shapes, height } = self;
        format!(
            "<figure><svg width=\"{width}\" height=\"{height}\">{background}\n{shapes}</svg></figure>\n"
        )
    }
}

fn timeline(story: &Story) -> String {
    let mut threads = Vec::new();
    for step in &story.steps {
        if !threads.contains(&step.thread) {
            threads.push(step.thread);
        }
    }
    let lane_width = NARROWEST_LANE.max((PAGE_WIDTH - TIME_WIDTH) / threads.len().max(1));
    let left = |lane: usize| TIME_WIDTH + lane * lane_width;
    let mut picture = Picture { height: LINE + 2 * GAP, ..Picture::default() };
    let mut lanes = String::new();
    for (lane, thread) in threads.iter().enumerate() {
        let name = if *thread == story.process.id { "main thread" } else { "thread" };
        picture.add_text("head", left(lane) + GAP, 0, &format!("{name} {thread}"));
        lanes += &format!(
            r#"<rect class="lane" x="{}" width="{}" height="100%"/>"#,
            left(lane),
            lane_width - GAP
        );
    }
    for step in &story.steps {
        picture.add_text("time", TIME_WIDTH - GAP, picture.height, &step.time());
        let lane = threads.iter().position(|&thread| thread == step.thread).unwrap_or(0);
        let (lane, lanes) = if step.class == Class::Phase { (0, threads.len()) } else { (lane, 1) };
        picture.add_box(
            &format!("{:?}", step.class),
            left(lane),
            lanes * lane_width - GAP,
            &step.text,
        );
    }
    picture.finish(left(threads.len()), &lanes)
}

/// Draws `group` and all that was made from it. A parent is always older, so there is no cycle.
fn add_objects(picture: &mut Picture, all: &[Objects], group: &Objects, depth: usize) {
    let x = INDENT * depth.min(16);
    let (class, fate) = match group.leaked {
        0 => ("released", "released during exit".into()),
        leaked => ("leaked", format!("{leaked} never released")),
    };
    picture.add_box(class, x, PAGE_WIDTH - x, &format!("{}, {fate}: {}", group.what, group.made));
    let bottom = picture.height - GAP;
    for child in all.iter().filter(|child| child.parent == group.id && child.id > group.id) {
        let (from, to) = (x + INDENT / 2, picture.height + LINE * 2 / 3);
        picture.shapes +=
            &format!(r#"<path class="edge" d="M{from} {bottom}V{to}h{}"/>"#, INDENT / 2);
        add_objects(picture, all, child, depth + 1);
    }
}

fn object_graph(all: &[Objects]) -> String {
    let mut picture = Picture::default();
    let has_parent =
        |group: &Objects| all.iter().any(|it| it.id == group.parent && it.id < group.id);
    for root in all.iter().filter(|group| !has_parent(group)) {
        add_objects(&mut picture, all, root, 0);
    }
    picture.finish(PAGE_WIDTH, "")
}

pub fn page(findings: &Findings, endings: &[Ending], depth: usize) -> String {
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>lastcall check</title>\n<style>\n{}</style>\n<h1>lastcall check</h1>\n",
        include_str!("page.css")
    );
    let plain = |line: &str| escape(line.trim_start_matches("lastcall: "));
    // The verdict ends the text, and opens the page.
    let mut summary = summary(findings, endings);
    summary.rotate_right(1);
    page.extend(summary.iter().map(|line| format!("<p>{}</p>\n", plain(line))));
    for (index, finding) in findings.causes_first().into_iter().enumerate() {
        let lines = finding_lines(findings, finding, depth);
        let body: Vec<_> = lines[1..].iter().map(|line| escape(line)).collect();
        let open = if index == 0 { " open" } else { "" };
        let head = plain(&lines[0]);
        page += &format!(
            "<details{open}><summary>{head}</summary><pre>{}</pre></details>\n",
            body.join("\n")
        );
    }
    for story in &findings.stories {
        page += &format!("<h2>The exit of {}</h2>\n", escape(&story.title()));
        page += &match story.steps.is_empty() {
            true => "<p>It ended without calling <code>exit</code>.</p>\n".into(),
            false => timeline(story),
        };
        if story.has_gaps {
            page += "<p>There was no room for some events.</p>\n";
        }
        page += "<h3>The objects that were alive, each under the one that it was made from</h3>\n";
        page += &if story.objects.is_empty() {
            "<p>None.</p>\n".into()
        } else {
            object_graph(&story.objects)
        };
    }
    page + "</html>\n"
}
