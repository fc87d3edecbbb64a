//! Reads and checks the log that the fixtures write to `DOOR_LOG`.

use std::collections::BTreeMap;
use std::path::Path;

/// One line of the log. Ids are unique within a process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DoorEvent {
    /// `parent` is zero for a root.
    Create {
        kind: String,
        id: u64,
        parent: u64,
    },
    Release {
        kind: String,
        id: u64,
    },
    /// `excused` if the failure was injected, or was the device's sticky fault.
    FailedRelease {
        kind: String,
        id: u64,
        code: i32,
        excused: bool,
    },
    /// The object went with its context.
    Lost {
        kind: String,
        id: u64,
    },
    /// Logged only while `DOOR_FAIL_NTH` is set.
    Call {
        function: String,
        injected: bool,
    },
    Hang {
        function: String,
    },
    Violation(String),
}

impl DoorEvent {
    fn parse(line: &str) -> Option<Self> {
        let words: Vec<&str> = line.split(' ').collect();
        Some(match words[..] {
            ["create", kind, id, parent] => Self::Create {
                kind: kind.into(),
                id: id.parse().ok()?,
                parent: parent.parse().ok()?,
            },
            ["release", kind, id] => Self::Release { kind: kind.into(), id: id.parse().ok()? },
            ["failed-release", kind, id, code, cause] => Self::FailedRelease {
                kind: kind.into(),
                id: id.parse().ok()?,
                code: code.parse().ok()?,
                excused: cause != "error",
            },
            ["lost", kind, id] => Self::Lost { kind: kind.into(), id: id.parse().ok()? },
            ["call", function] => Self::Call { function: function.into(), injected: false },
            ["injected", function] => Self::Call { function: function.into(), injected: true },
            ["hang", function] => Self::Hang { function: function.into() },
            ["violation", ..] => Self::Violation(words[1..].join(" ")),
            _ => return None,
        })
    }
}

/// What passed the door, in order, each with its process's id.
#[derive(Clone, Debug, Default)]
pub struct DoorLog {
    pub events: Vec<(u32, DoorEvent)>,
}

impl DoorLog {
    /// A missing file is an empty log: no driver was loaded.
    pub fn read(path: &Path) -> Self {
        Self::parse(&std::fs::read_to_string(path).unwrap_or_default())
    }

    /// Inside a case: the log so far.
    pub fn current() -> Self {
        Self::read(Path::new(&std::env::var_os("DOOR_LOG").expect("DOOR_LOG is set")))
    }

    pub fn parse(text: &str) -> Self {
        let parse = |line: &str| {
            let (pid, rest) = line.split_once(' ')?;
            Some((pid.parse().ok()?, DoorEvent::parse(rest)?))
        };
        // Another thread may be part of the way through the last line.
        let whole = &text[..text.rfind('\n').map_or(0, |end| end + 1)];
        let events = whole
            .lines()
            .map(|line| parse(line).unwrap_or_else(|| panic!("bad door log line: {line}")));
        Self { events: events.collect() }
    }

    /// One process's part of the log.
    pub fn of_process(&self, pid: u32) -> Self {
        Self { events: self.events.iter().filter(|(from, _)| *from == pid).cloned().collect() }
    }

    /// The kind of each object made, in order.
    pub fn created(&self) -> Vec<&str> {
        self.select(|event| match event {
            DoorEvent::Create { kind, .. } => Some(kind),
            _ => None,
        })
    }

    /// The kind of each object released, in order.
    pub fn released(&self) -> Vec<&str> {
        self.select(|event| match event {
            DoorEvent::Release { kind, .. } => Some(kind),
            _ => None,
        })
    }

    /// The kind of each object whose release failed, in order.
    pub fn failed_releases(&self) -> Vec<&str> {
        self.select(|event| match event {
            DoorEvent::FailedRelease { kind, .. } => Some(kind),
            _ => None,
        })
    }

    /// Every driver call. Run with `DOOR_FAIL_NTH=0` to count them without failing any.
    pub fn calls(&self) -> Vec<&str> {
        self.select(|event| match event {
            DoorEvent::Call { function, .. } => Some(function),
            _ => None,
        })
    }

    /// The call that `DOOR_FAIL_NTH` made to fail, if the process got that far.
    pub fn injected(&self) -> Option<&str> {
        let mut found = self.select(|event| match event {
            DoorEvent::Call { function, injected: true } => Some(function),
            _ => None,
        });
        found.pop()
    }

    /// The kind of each object that was not released, lost, or excused by a failed release.
    pub fn leaked(&self) -> Vec<&str> {
        let mut live = BTreeMap::new();
        for (pid, event) in &self.events {
            match event {
                DoorEvent::Create { kind, id, .. } => live.insert((pid, id), kind.as_str()),
                DoorEvent::Release { id, .. }
                | DoorEvent::Lost { id, .. }
                | DoorEvent::FailedRelease { id, excused: true, .. } => live.remove(&(pid, id)),
                _ => None,
            };
        }
        live.into_values().collect()
    }

    /// Something was made, and everything made was released once, children first.
    pub fn check(&self) -> Result<(), String> {
        self.check_order()?;
        if self.created().is_empty() {
            return Err("no object was made".into());
        }
        match self.leaked() {
            leaked if leaked.is_empty() => Ok(()),
            leaked => Err(format!("never released: {}", leaked.join(", "))),
        }
    }

    /// No violation, no double release and no parent before its child. Leaks are allowed.
    pub fn check_order(&self) -> Result<(), String> {
        let mut parents = BTreeMap::new();
        // Keyed by process, parent and child, so that a parent's children are one range.
        let mut blocking = BTreeMap::new();
        for &(pid, ref event) in &self.events {
            match *event {
                DoorEvent::Violation(ref message) => return Err(message.clone()),
                DoorEvent::Create { ref kind, id, parent } => {
                    parents.insert((pid, id), parent);
                    blocking.insert((pid, parent, id), kind);
                }
                DoorEvent::FailedRelease { id, excused: true, .. } => {
                    if let Some(&parent) = parents.get(&(pid, id)) {
                        blocking.remove(&(pid, parent, id));
                    }
                }
                DoorEvent::Release { ref kind, id } | DoorEvent::Lost { ref kind, id } => {
                    let Some(parent) = parents.remove(&(pid, id)) else {
                        return Err(format!(
                            "{kind} {id} was released twice, or by another process"
                        ));
                    };
                    blocking.remove(&(pid, parent, id));
                    if let Some((_, child)) = blocking.range((pid, id, 0)..(pid, id + 1, 0)).next()
                    {
                        return Err(format!("{kind} {id} was released before its {child}"));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn select<'a>(&'a self, pick: impl Fn(&'a DoorEvent) -> Option<&'a String>) -> Vec<&'a str> {
        self.events.iter().filter_map(|(_, event)| pick(event)).map(String::as_str).collect()
    }
}
