//! `--allow`, `--framework`, and suppressions files.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use super::attribution::file_name;
use super::finding::{Finding, Findings};
use super::leaks::Leak;
use super::symbols::Location;
use crate::terms::Rule;

/// What each framework keeps on purpose.
pub const FRAMEWORKS: [(&str, &str); 4] = [
    ("cupy", include_str!("../../suppressions/cupy.txt")),
    ("opencv", include_str!("../../suppressions/opencv.txt")),
    ("pytorch", include_str!("../../suppressions/pytorch.txt")),
    ("tinygrad", include_str!("../../suppressions/tinygrad.txt")),
];
/// How much of a line a message repeats.
const LONGEST_QUOTE: usize = 200;

pub struct Suppressions(Vec<Entry>);

struct Entry {
    suppression: Suppression,
    /// For a line of the user's that has covered nothing yet, how to name it.
    unused: Option<String>,
    /// The objects or repeats that it has covered in this run.
    spent: u64,
}

#[derive(Debug, PartialEq)]
struct Suppression {
    /// `None` stands for every rule.
    rule: Option<Rule>,
    limit: Limit,
    place: Place,
}

#[derive(Debug, PartialEq)]
enum Limit {
    None,
    /// Anything but a leak that piles up.
    Few,
    /// This many objects or repeats in a run.
    Most(u64),
}

#[derive(Debug, PartialEq)]
enum Place {
    Anywhere,
    Library(String),
    Function(String),
    Python(String),
    Stack(String),
}

impl Suppressions {
    pub fn load(
        allowed: &[Rule],
        frameworks: &[String],
        files: &[PathBuf],
    ) -> Result<Self, String> {
        let entry = |suppression, unused| Entry { suppression, unused, spent: 0 };
        let mut all = Vec::new();
        for path in files {
            let bytes = fs::read(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
            for (line, suppression) in
                parse(&bytes).map_err(|error| format!("{path:?}, {error}"))?
            {
                all.push(entry(suppression, Some(format!("{}:{line}", path.display()))));
            }
        }
        for (_, text) in
            FRAMEWORKS.iter().filter(|(name, _)| frameworks.iter().any(|it| it == name))
        {
            all.extend(parse(text.as_bytes())?.into_iter().map(|(_, it)| entry(it, None)));
        }
        let anywhere =
            |&rule| Suppression { rule: Some(rule), limit: Limit::None, place: Place::Anywhere };
        all.extend(allowed.iter().map(|rule| entry(anywhere(rule), None)));
        Ok(Self(all))
    }

    pub fn begin_run(&mut self) {
        for entry in &mut self.0 {
            entry.spent = 0;
        }
    }

    pub fn covers(&mut self, finding: &Finding) -> bool {
        let signature = finding.signature();
        let mut is_covered = false;
        let mut allowances = Vec::new();
        for entry in self.0.iter_mut().filter(|it| it.suppression.fits(finding, &signature)) {
            entry.unused = None;
            match entry.suppression.limit {
                Limit::None => is_covered = true,
                Limit::Few => is_covered |= finding.leak != Some(Leak::PiledUp),
                Limit::Most(most) => allowances.push((most, &mut entry.spent)),
            }
        }
        // Lines for the same place add up, as they do when a newer file is appended to an older.
        let room =
            allowances.iter().fold(0u64, |room, (most, spent)| room.saturating_add(most - **spent));
        if is_covered || room < finding.count {
            return is_covered;
        }
        let mut left = finding.count;
        for (most, spent) in allowances {
            let taken = left.min(most - *spent);
            *spent += taken;
            left -= taken;
        }
        true
    }

    pub fn unused(&self) -> Vec<String> {
        self.0.iter().filter_map(|entry| entry.unused.clone()).collect()
    }
}

impl Suppression {
    fn fits(&self, finding: &Finding, signature: &str) -> bool {
        let stacks = finding.stacks.iter();
        let mut frames = stacks.clone().flat_map(|stack| &stack.frames);
        let mut python = stacks.clone().flat_map(|stack| &stack.python);
        let mut calls = stacks.filter_map(|stack| stack.call.as_deref());
        self.rule.is_none_or(|rule| rule == finding.rule)
            && match &self.place {
                Place::Anywhere => true,
                Place::Library(pattern) => frames.any(|frame| is_in_library(frame, pattern)),
                Place::Function(pattern) => {
                    frames.any(|frame| is_in_function(frame, pattern))
                        || calls.any(|call| matches(pattern, call))
                }
                Place::Python(pattern) => python.any(|frame| is_in_python(frame, pattern)),
                Place::Stack(pattern) => matches(pattern, signature),
            }
    }
}

/// The frameworks whose suppressions would cover some of the findings.
pub fn frameworks_among(findings: &Findings) -> Vec<&'static str> {
    let helps = |name: &&str| {
        let shipped = Suppressions::load(&[], &[name.to_string()], &[]);
        shipped.is_ok_and(|mut shipped| {
            findings
                .iter()
                .any(|finding| finding.leak != Some(Leak::PiledUp) && shipped.covers(finding))
        })
    };
    FRAMEWORKS.iter().map(|&(name, _)| name).filter(helps).collect()
}

/// A suppressions file that covers these findings, and no others.
pub fn file_for(findings: &Findings) -> String {
    let mut counts = BTreeMap::<_, u64>::new();
    for finding in findings.iter() {
        let count = counts.entry((finding.rule, finding.signature())).or_default();
        *count = count.saturating_add(finding.count);
    }
    let line = |((rule, signature), count): ((Rule, String), u64)| {
        // How often another fault repeats is a matter of timing.
        let limit = if rule == Rule::Leak { format!(" max:{count}") } else { String::new() };
        format!("{}{limit} stack:{signature}\n", rule.text())
    };
    let lines: String = counts.into_iter().map(line).collect();
    format!(
        "# Known findings, for `lastcall check --suppressions`. Delete a line once it is mended.\n{lines}"
    )
}

/// The pattern is for the file's path or name, or for the function.
fn is_in_python(frame: &Location, pattern: &str) -> bool {
    let names =
        [frame.file.as_deref(), frame.file.as_deref().map(file_name), frame.function.as_deref()];
    names.into_iter().flatten().any(|name| matches(pattern, name))
}

fn quote(text: &str) -> String {
    match text.char_indices().nth(LONGEST_QUOTE) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

fn is_in_library(frame: &Location, pattern: &str) -> bool {
    let path = frame.library.as_deref();
    path.is_some_and(|path| matches(pattern, path) || matches(pattern, file_name(path)))
}

/// The pattern may leave out a C++ function's parameters.
fn is_in_function(frame: &Location, pattern: &str) -> bool {
    let name = frame.function.as_deref();
    name.is_some_and(|name| {
        matches(pattern, name)
            || name.match_indices('(').any(|(end, _)| matches(pattern, &name[..end]))
    })
}

/// Whether `pattern`, in which `*` stands for any text, covers the whole of `text`.
fn matches(pattern: &str, text: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(rest) = parts.next().and_then(|first| text.strip_prefix(first)) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    let rest = parts.try_fold(rest, |rest, part| rest.split_once(part).map(|(_, after)| after));
    rest.is_some_and(|rest| rest.ends_with(last))
}

/// Each suppression comes with its line's number and text.
fn parse(bytes: &[u8]) -> Result<Vec<(String, Suppression)>, String> {
    if bytes.contains(&0) {
        return Err("line 1: this is UTF-16 or not text; save it as UTF-8".into());
    }
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').split(['\n', '\r']));
    // Names of closures hold a `#`, but never after a space.
    let lines = lines.map(|(number, line)| {
        (number, line.replace('\t', " ").split(" #").next().unwrap_or_default().trim().to_owned())
    });
    let entries = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let parse = |(number, line): (u32, String)| match parse_line(&line) {
        Ok(suppression) => Ok((format!("{number}: {}", quote(&line)), suppression)),
        Err(error) => Err(format!("line {number}: {error}")),
    };
    entries.map(parse).collect()
}

fn parse_line(line: &str) -> Result<Suppression, String> {
    let malformed = || {
        let forms = "`RULE library:PATTERN`, or `function:`, `python:` or `stack:` in its place";
        format!("expected {forms}, but found {:?}", quote(line))
    };
    if line.contains(char::REPLACEMENT_CHARACTER) {
        return Err("this is not UTF-8".into());
    }
    let (rule, rest) = line.split_once(char::is_whitespace).ok_or_else(malformed)?;
    let (limit, place) = match rest.trim_start().split_once(' ') {
        Some(("few", place)) => (Limit::Few, place),
        Some((word, place)) if word.starts_with("max:") => {
            let most = word["max:".len()..].parse();
            let most =
                most.map_err(|_| format!("{:?} is not `max:` and a whole number", quote(word)))?;
            (Limit::Most(most), place)
        }
        _ => (Limit::None, rest),
    };
    let (key, pattern) = place.split_once(':').ok_or_else(malformed)?;
    let place = match (key.trim(), pattern.trim()) {
        (_, "") => return Err(malformed()),
        ("library", pattern) => Place::Library(pattern.into()),
        ("function", pattern) => Place::Function(pattern.into()),
        ("python", pattern) => Place::Python(pattern.into()),
        ("stack", pattern) => Place::Stack(pattern.into()),
        _ => return Err(malformed()),
    };
    let rule = (rule != "*").then(|| Rule::parse(&quote(rule))).transpose()?;
    Ok(Suppression { rule, limit, place })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_the_whole_name() {
        for (pattern, text) in
            [("libc.so.6", "libc.so.6"), ("lib*.so*", "libc.so.6"), ("*", ""), ("a*a", "aa")]
        {
            assert!(matches(pattern, text), "{pattern} should match {text}");
        }
        for (pattern, text) in
            [("libc", "libcuda.so"), ("*.so", "libc.so.6"), ("a*a", "a"), ("a*b*b", "ab")]
        {
            assert!(!matches(pattern, text), "{pattern} should not match {text}");
        }
    }

    #[test]
    fn a_file_may_come_from_any_editor() {
        let expected = [
            Suppression {
                rule: Some(Rule::Leak),
                limit: Limit::Most(3),
                place: Place::Library("lib a.so".into()),
            },
            Suppression {
                rule: None,
                limit: Limit::None,
                place: Place::Function("ns::f::{lambda#1}".into()),
            },
        ];
        for newline in ["\n", "\r\n", "\r"] {
            let lines = [
                "\u{feff}# caches",
                "",
                "  leak\tmax:3  library: lib a.so  # ours",
                "* function:ns::f::{lambda#1}",
            ];
            let parsed = parse(lines.join(newline).as_bytes()).unwrap();
            assert_eq!(Vec::from_iter(parsed.into_iter().map(|(_, it)| it)), expected);
        }
    }

    #[test]
    fn a_bad_line_is_named() {
        let error = |text: &[u8]| parse(text).unwrap_err();
        assert!(error(b"\nleaks library:x").starts_with("line 2: \"leaks\" is not a rule"));
        for line in ["leak", "leak x", "leak file:x", "leak library:"] {
            assert!(error(line.as_bytes()).starts_with("line 1: expected"), "{line}");
        }
        assert!(error(b"leak max:many stack:x").contains("whole number"));
        for end in ["", " library:x"] {
            assert!(error(("x".repeat(5 << 20) + end).as_bytes()).len() < 500);
        }
        assert!(error(b"\xff\xfel\0").contains("UTF-16"));
        assert!(error(b"# caf\xe9\nleak library:caf\xe9").starts_with("line 2: this is not UTF-8"));
    }
}
