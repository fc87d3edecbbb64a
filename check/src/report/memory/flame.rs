//! Lays out the peak as a flame graph: callers above, each as wide as what was allocated under it.
//!
//! It is nested boxes, so the browser fits the names, and they can be searched for and copied.

use std::collections::BTreeMap;

use super::chart::Colours;
use super::words::holder_text;
use crate::report::wording::{escape, short_frame_text, size};
use crate::usage::{Device, Holder};

/// A box that is narrower than this part of the whole is left out.
const NARROWEST: u64 = 1000;

#[derive(Default)]
struct Node {
    bytes: u64,
    /// Only the line that memory is put down to has one, and what that line called.
    colour: Option<u32>,
    callees: BTreeMap<String, Node>,
}

impl Node {
    fn add(&mut self, bytes: u64, frames: impl IntoIterator<Item = (String, Option<u32>)>) {
        self.bytes = self.bytes.saturating_add(bytes);
        let mut node = self;
        for (name, colour) in frames {
            node = node.callees.entry(name).or_default();
            node.bytes = node.bytes.saturating_add(bytes);
            node.colour = node.colour.or(colour);
        }
    }

    fn write(&self, name: &str, of_caller: u64, of_all: u64, page: &mut String) {
        let width = 100.0 * self.bytes as f64 / of_caller.max(1) as f64;
        let colour =
            self.colour.map(|it| format!(" style=\"background:#{it:06x}\"")).unwrap_or_default();
        let text = escape(&format!("{name}: {}", size(self.bytes)));
        *page +=
            &format!("<div style=\"width:{width:.3}%\"><p title=\"{text}\"{colour}>{text}</p>");
        let mut callees = Vec::from_iter(&self.callees);
        callees.sort_by_key(|(_, node)| std::cmp::Reverse(node.bytes));
        for (name, node) in callees.into_iter().filter(|(_, node)| node.bytes >= of_all / NARROWEST)
        {
            node.write(name, self.bytes, of_all, page);
        }
        *page += "</div>";
    }
}

pub fn figure(device: &Device, colours: &Colours<'_>) -> String {
    let mut root = Node::default();
    for row in &device.rows {
        let colour = Some(colours.colour(row));
        for path in &row.paths {
            let line = path.frames.iter().position(|frame| Some(frame) == row.holder.line());
            let frames = path.frames.iter().enumerate().rev();
            let frames = frames
                .map(|(at, frame)| (short_frame_text(frame), colour.filter(|_| Some(at) <= line)));
            let last = match &row.holder {
                Holder::Line(_) if line.is_some() => None,
                holder => Some((holder_text(holder), colour)),
            };
            root.add(path.bytes_at_peak, frames.chain(last));
        }
    }
    let mut page = String::from("<figure class=\"flame\">");
    root.write("in use", root.bytes, root.bytes, &mut page);
    page + "</figure>\n"
}
