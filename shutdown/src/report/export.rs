//! Reports and snapshots as JSON and as Graphviz DOT. Users' text stays text in both.

use std::fmt::{self, Display, Formatter, Write};

use super::text::Printable;
use super::{Incident, NodeInfo, Report, Snapshot};

impl Report {
    /// The report as one JSON object.
    ///
    /// It has `schema` (1), `pid`, `clean`, `complete`, the node lists `released` and
    /// `live_at_shutdown`, the lists `abandoned` and `failed` of `{"node", "reason"}`, and `notes`.
    /// A node has `graph`, `id`, `kind`, `label`, `bytes`, `file`, `line`, `handles` and `parents`.
    pub fn to_json(&self) -> String {
        format!(
            "{{\"schema\":1,\"pid\":{},\"clean\":{},\"complete\":{},\"released\":{},\
             \"live_at_shutdown\":{},\"abandoned\":{},\"failed\":{},\"notes\":{}}}",
            std::process::id(),
            self.is_clean(),
            self.is_complete(),
            Json(self.released()),
            Json(self.live_at_shutdown().as_slice()),
            Json(self.abandoned()),
            Json(self.failed()),
            Json(self.notes()),
        )
    }

    /// The report as a Graphviz graph, with an arrow from each child to its parents.
    pub fn to_dot(&self) -> String {
        dot(self.nodes())
    }
}

impl Snapshot {
    /// The snapshot as one JSON object: `schema` (1), and `nodes` as in [`Report::to_json`].
    pub fn to_json(&self) -> String {
        format!("{{\"schema\":1,\"nodes\":{}}}", Json(self.nodes()))
    }

    /// The snapshot as a Graphviz graph, with an arrow from each child to its parents.
    pub fn to_dot(&self) -> String {
        dot(self.nodes.iter().map(|node| (node, "live")))
    }
}

trait ToJson {
    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result;
}

struct Json<'a, T: ?Sized>(&'a T);

impl<T: ToJson + ?Sized> Display for Json<'_, T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.write(f)
    }
}

impl<T: ToJson> ToJson for &T {
    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result {
        T::write(self, f)
    }
}

impl<T: ToJson> ToJson for [T] {
    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_char('[')?;
        for (at, item) in self.iter().enumerate() {
            write!(f, "{}{}", if at == 0 { "" } else { "," }, Json(item))?;
        }
        f.write_char(']')
    }
}

impl ToJson for str {
    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for c in self.chars() {
            match c {
                '"' | '\\' => write!(f, "\\{c}")?,
                _ if c.is_control() => write!(f, "\\u{:04x}", u32::from(c))?,
                _ => f.write_char(c)?,
            }
        }
        f.write_char('"')
    }
}

impl ToJson for String {
    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.as_str().write(f)
    }
}

impl ToJson for NodeInfo {
    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{{\"graph\":{},\"id\":{},\"kind\":{}",
            self.graph(),
            self.id(),
            Json(self.kind)
        )?;
        match self.label() {
            Some(label) => write!(f, ",\"label\":{}", Json(label))?,
            None => f.write_str(",\"label\":null")?,
        }
        write!(
            f,
            ",\"bytes\":{},\"file\":{},\"line\":{}",
            self.bytes,
            Json(self.file()),
            self.line()
        )?;
        write!(f, ",\"handles\":{},\"parents\":{:?}}}", self.handles, self.parents())
    }
}

impl ToJson for Incident {
    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{{\"node\":{},\"reason\":{}}}", Json(&self.node), Json(self.reason()))
    }
}

fn dot<'a>(nodes: impl Iterator<Item = (&'a NodeInfo, &'static str)>) -> String {
    let mut out = String::from("digraph lastcall {\n  rankdir=BT;\n  node [shape=box];\n");
    for (node, fate) in nodes {
        let (graph, id) = (node.graph(), node.id());
        let mut lines = vec![format!("{} #{id}", node.kind)];
        lines.extend(node.label().map(str::to_owned));
        lines.extend((node.bytes > 0).then(|| format!("{} bytes", node.bytes)));
        lines.push(format!("{}:{}", node.file(), node.line()));
        lines.push(format!("{fate}, {} handle(s)", node.handles));
        let label = lines.iter().map(|line| dot_text(line)).collect::<Vec<_>>().join("\\n");
        let color = if matches!(fate, "abandoned" | "failed") { "red" } else { "black" };
        let _ = writeln!(out, "  n{graph}_{id} [label=\"{label}\", color={color}];");
        for parent in node.parents() {
            let _ = writeln!(out, "  n{graph}_{id} -> n{graph}_{parent};");
        }
    }
    out + "}\n"
}

/// Graphviz expands both backslash escapes and HTML entities in a label.
fn dot_text(text: &str) -> String {
    Printable(text).to_string().replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
