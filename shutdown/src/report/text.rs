//! Reports and snapshots for people. Users' text cannot start a line or steer a terminal.

use std::fmt::{self, Display, Formatter, Write};

use super::{Incident, NodeInfo, Report, Snapshot};

/// How many incidents of each kind an unclean exit prints.
const MOST_PRINTED: usize = 10;

/// Text with its control characters written as escapes.
pub(super) struct Printable<'a>(pub(super) &'a str);

impl Display for Printable<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c.is_control() {
            true => c.escape_default().fmt(f),
            false => f.write_char(c),
        })
    }
}

impl Display for NodeInfo {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} #{}", Printable(self.kind), self.id())?;
        if let Some(label) = self.label() {
            write!(f, " {label:?}")?;
        }
        if self.bytes > 0 {
            write!(f, " of {} bytes", self.bytes)?;
        }
        write!(f, " from {}:{}", Printable(self.file()), self.line())
    }
}

impl fmt::Debug for NodeInfo {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Display for Incident {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.node, Printable(&self.reason))
    }
}

impl Display for Snapshot {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} live node(s)", self.nodes.len())?;
        for node in &self.nodes {
            write!(f, "\n  {node}, {} handle(s)", node.handles)?;
            for (at, parent) in node.parents.iter().enumerate() {
                write!(f, "{} #{parent}", if at == 0 { ", under" } else { " and" })?;
            }
        }
        Ok(())
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} shutdown: {}", self.verdict(), Problems { report: self, most: usize::MAX })?;
        for (what, nodes) in [("released", &self.0.released), ("kept", &self.0.kept)] {
            for node in nodes {
                let live = if node.handles > 0 { " (handle still live)" } else { "" };
                write!(f, "\n  {what} {node}{live}")?;
            }
        }
        Ok(())
    }
}

impl Report {
    /// The first line of its text, such as `clean shutdown: 5 released, 0 abandoned, 0 failed`.
    pub fn summary(&self) -> String {
        format!("{} shutdown: {}", self.verdict(), self.counts())
    }

    fn verdict(&self) -> &'static str {
        match (self.is_clean(), self.is_complete()) {
            (true, _) => "clean",
            (_, true) => "unclean",
            _ => "incomplete",
        }
    }

    fn counts(&self) -> String {
        let [released, abandoned, failed] =
            [self.released().len(), self.abandoned().len(), self.failed().len()];
        format!("{released} released, {abandoned} abandoned, {failed} failed")
    }

    /// The counts, and the first few things that went wrong.
    pub(crate) fn problems(&self) -> impl Display {
        Problems { report: self, most: MOST_PRINTED }
    }
}

struct Problems<'a> {
    report: &'a Report,
    most: usize,
}

impl Display for Problems<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (abandoned, failed) = (self.report.abandoned(), self.report.failed());
        f.write_str(&self.report.counts())?;
        for (what, incidents) in [("abandoned", abandoned), ("failed", failed)] {
            for incident in incidents.iter().take(self.most) {
                write!(f, "\n  {what} {incident}")?;
            }
            if let more @ 1.. = incidents.len().saturating_sub(self.most) {
                write!(f, "\n  and {more} more {what}")?;
            }
        }
        let mut notes = self.report.notes().iter().take(self.most);
        notes.try_for_each(|note| write!(f, "\n  {}", Printable(note)))
    }
}
