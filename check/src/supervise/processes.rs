//! What `/proc` says of this process's descendants. None of it needs leave to trace them.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use crate::findings::{LiveProcess, LiveThread};

/// The fields of a process's or a thread's `status`.
struct Status(String);

impl Status {
    fn read(folder: &Path) -> Option<Self> {
        Some(Self(String::from_utf8_lossy(&fs::read(folder.join("status")).ok()?).into()))
    }

    fn field(&self, name: &str) -> &str {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_default().trim()
    }

    fn signals(&self, name: &str) -> Option<u64> {
        u64::from_str_radix(self.field(name), 16).ok()
    }
}

/// The id and status of each numbered entry of a folder.
fn entries(folder: &str) -> impl Iterator<Item = (u32, Status)> + use<> {
    let read = |entry: fs::DirEntry| {
        Some((entry.file_name().to_str()?.parse().ok()?, Status::read(&entry.path())?))
    };
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(read)
}

/// Each process's id, with its parent's.
fn parents() -> Vec<(u32, u32)> {
    entries("/proc")
        .filter_map(|(id, status)| Some((id, status.field("PPid").parse().ok()?)))
        .collect()
}

pub fn parent_of(process: u32) -> Option<u32> {
    Status::read(format!("/proc/{process}").as_ref())?.field("PPid").parse().ok()
}

pub fn children() -> impl Iterator<Item = u32> {
    parents().into_iter().filter(|&(_, parent)| parent == std::process::id()).map(|(id, _)| id)
}

/// The descendants that have a thread left, but for `strangers` and theirs. A parent comes first.
pub fn descendants(strangers: &HashSet<u32>) -> Vec<LiveProcess> {
    let parents = parents();
    let children_of =
        |of| parents.iter().filter(move |(_, parent)| *parent == of).map(|&(id, _)| id);
    let mut ids: Vec<_> =
        children_of(std::process::id()).filter(|id| !strangers.contains(id)).collect();
    let mut found = Vec::new();
    for index in 0..parents.len() {
        let Some(&id) = ids.get(index) else { break };
        ids.extend(children_of(id));
        let threads = threads(id);
        let Some(first) = threads.first() else { continue };
        let program = fs::read_link(format!("/proc/{id}/task/{}/exe", first.id));
        let program =
            program.map_or_else(|_| first.name.clone(), |path| path.display().to_string());
        let has_children = children_of(id).any(|child| !self::threads(child).is_empty());
        found.push(LiveProcess { id, program, has_children, threads });
    }
    found
}

fn threads(process: u32) -> Vec<LiveThread> {
    let thread = |(id, status): (u32, Status)| {
        let state = status.field("State");
        // Some sandboxes show no masks. A signal is then worth a try.
        let handled =
            status.signals("SigCgt").unwrap_or(u64::MAX) & !status.signals("SigBlk").unwrap_or(0);
        let handled_signals = if state.starts_with(['T', 't']) { 0 } else { handled };
        (!state.starts_with(['Z', 'X'])).then(|| LiveThread {
            id,
            name: status.field("Name").into(),
            handled_signals,
        })
    };
    entries(&format!("/proc/{process}/task")).filter_map(thread).collect()
}
