//! Draws the timeline of an exit, and the objects that were alive at its start.

use crate::findings::{Act, Objects, Story};
use crate::report::wording::{
    call_text, count, escape, kind_text, printable, step_text, step_time,
};

/// In pixels. The pictures' font is 12 pixels high, and its characters are all equally wide.
const LINE: usize = 15;
const CHARACTER: f64 = 7.3;
const GAP: usize = 6;
const TIME_WIDTH: usize = 90;
const PAGE_WIDTH: usize = 1200;
const NARROWEST_LANE: usize = 220;
const INDENT: usize = 32;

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

pub fn timeline(story: &Story) -> String {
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
        picture.add_text("time", TIME_WIDTH - GAP, picture.height, &step_time(step));
        let class = match step.act {
            Act::Phase(_) => "phase",
            Act::Handlers { vendor: None, .. } => "own",
            Act::Handlers { .. } => "driver",
            Act::Call { .. } => "call",
            Act::Fault { .. } | Act::Inside(_) | Act::Death(_) => "fault",
        };
        let lane = threads.iter().position(|&thread| thread == step.thread).unwrap_or(0);
        let (lane, lanes) = if class == "phase" { (0, threads.len()) } else { (lane, 1) };
        picture.add_box(class, left(lane), lanes * lane_width - GAP, &step_text(step));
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
    let text = format!(
        "{}, {fate}: {}",
        count(group.count, &kind_text(&group.kind)),
        call_text(&group.made)
    );
    picture.add_box(class, x, PAGE_WIDTH - x, &text);
    let bottom = picture.height - GAP;
    for child in all.iter().filter(|child| child.parent == group.id && child.id > group.id) {
        let (from, to) = (x + INDENT / 2, picture.height + LINE * 2 / 3);
        picture.shapes +=
            &format!(r#"<path class="edge" d="M{from} {bottom}V{to}h{}"/>"#, INDENT / 2);
        add_objects(picture, all, child, depth + 1);
    }
}

pub fn object_graph(all: &[Objects]) -> String {
    let mut picture = Picture::default();
    let has_parent =
        |group: &Objects| all.iter().any(|it| it.id == group.parent && it.id < group.id);
    for root in all.iter().filter(|group| !has_parent(group)) {
        add_objects(&mut picture, all, root, 0);
    }
    picture.finish(PAGE_WIDTH, "")
}
