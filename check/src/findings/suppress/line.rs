//! One line of a suppressions file, and the findings that it is for.

use crate::findings::finding::Finding;
use crate::findings::location::Location;
use crate::findings::names::file_name;
use crate::ledger::Rule;

#[derive(Debug, PartialEq)]
pub struct Suppression {
    /// `None` stands for every rule.
    pub rule: Option<Rule>,
    pub limit: Limit,
    pub place: Place,
}

#[derive(Debug, PartialEq)]
pub enum Limit {
    None,
    /// Anything but a leak that piles up.
    Few,
    /// This many objects or repeats in a run.
    Most(u64),
}

#[derive(Debug, PartialEq)]
pub enum Place {
    Anywhere,
    Library(String),
    Function(String),
    Python(String),
    Stack(String),
}

impl Suppression {
    pub fn fits(&self, finding: &Finding, signatures: &[String]) -> bool {
        let stacks = finding.stacks.iter();
        let mut frames = stacks.clone().flat_map(|stack| &stack.frames);
        let mut python = stacks.clone().flat_map(|stack| &stack.python);
        let mut calls = stacks.filter_map(|stack| stack.call.as_deref());
        self.rule.is_none_or(|rule| rule == finding.rule())
            && match &self.place {
                Place::Anywhere => true,
                Place::Library(pattern) => frames.any(|frame| is_in_library(frame, pattern)),
                Place::Function(pattern) => {
                    frames.any(|frame| is_in_function(frame, pattern))
                        || calls.any(|call| matches(pattern, call))
                }
                Place::Python(pattern) => python.any(|frame| is_in_python(frame, pattern)),
                Place::Stack(pattern) => signatures.iter().any(|it| matches(pattern, it)),
            }
    }
}

/// The pattern is for the file's path or name, or for the function.
fn is_in_python(frame: &Location, pattern: &str) -> bool {
    let names =
        [frame.file.as_deref(), frame.file.as_deref().map(file_name), frame.function.as_deref()];
    names.into_iter().flatten().any(|name| matches(pattern, name))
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
}
