//! Tells the leaks that matter from objects that a program keeps on purpose, and sums them up.

use std::collections::BTreeMap;

use super::attribution::{Owner, file_name, owner};
use super::finding::{Finding, Findings, Stack};
use super::words::count;
use crate::terms::Rule;

/// This many objects from one place are a pile.
const PILE: u64 = 10;

/// How objects came to be left, the worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Leak {
    PiledUp,
    /// Others from the same place were released.
    Lost,
    Kept,
}

impl Leak {
    pub fn of(left: u64, ever_made: u64) -> Self {
        match left {
            PILE.. => Self::PiledUp,
            _ if ever_made > left => Self::Lost,
            _ => Self::Kept,
        }
    }

    pub fn text(self) -> &'static str {
        match self {
            Self::PiledUp => "piled-up",
            Self::Lost => "lost",
            Self::Kept => "kept",
        }
    }
}

/// The library, Python package or program that made the call.
pub fn library(stack: &Stack) -> &str {
    let native = stack.outer_frames().iter().find(|frame| owner(frame) != Owner::Runtime);
    let package = || {
        let file = stack.python.first()?.file.as_deref()?;
        let within = file.rsplit_once("-packages/").and_then(|(_, rest)| rest.split('/').next());
        Some(within.unwrap_or(file_name(file)))
    };
    let innermost = || stack.frames.first()?.library.as_deref().map(file_name);
    let native = native.and_then(|frame| frame.library.as_deref()).map(file_name);
    native.or_else(package).or_else(innermost).unwrap_or("unknown code")
}

/// A line for each library, if there are several leaks.
pub fn summary(findings: &Findings) -> Vec<String> {
    let leaks: Vec<&Finding> = findings.iter().filter(|it| it.rule == Rule::Leak).collect();
    if leaks.len() < 2 {
        return Vec::new();
    }
    let mut libraries = BTreeMap::<_, (BTreeMap<Leak, u64>, u64)>::new();
    for finding in leaks {
        let Some((stack, leak)) = finding.main_stack().zip(finding.leak) else { continue };
        let (objects, bytes) = libraries.entry(library(stack)).or_default();
        let objects = objects.entry(leak).or_default();
        *objects = objects.saturating_add(finding.count);
        *bytes = bytes.saturating_add(finding.bytes);
    }
    let lines = libraries.into_iter().map(|(library, (objects, bytes))| {
        let parts: Vec<_> =
            objects.iter().map(|(leak, n)| format!("{n} {}", leak.text())).collect();
        let size = if bytes == 0 { String::new() } else { format!("; {}", count(bytes, "byte")) };
        format!("  {library}: {}{size}", parts.join(", "))
    });
    ["lastcall: objects that were never released, by library".into()]
        .into_iter()
        .chain(lines)
        .collect()
}
