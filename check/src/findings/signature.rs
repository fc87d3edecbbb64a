//! Names a finding in a suppressions file, in a way that outlasts a rebuild. `--own` changes nothing.

use super::finding::{Cause, Finding};
use super::location::{Location, Owner};
use super::names::{file_name, short_name};
use super::owner::{is_generated, usual_owner};
use super::stack::Stack;
use crate::ledger::Rule;

/// How many of the inner native frames a signature has, and how many of Python's.
const FRAMES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// It also outlasts another version of Python or of a library.
    Portable,
    /// With each file's whole name, and every frame. Release 0.1 wrote these.
    Literal,
}

impl Finding {
    /// It has none of the characters that are special in a suppressions file.
    pub fn signature(&self) -> String {
        Form::Portable.of_finding(self)
    }

    /// Each text that a `stack:` pattern may be for.
    pub(super) fn signatures(&self) -> [String; 2] {
        [Form::Portable, Form::Literal].map(|form| form.of_finding(self))
    }
}

impl Form {
    fn of_finding(self, finding: &Finding) -> String {
        // The stacks of a crash or a hang differ from run to run.
        let stack = finding.main_stack().filter(|_| matches!(finding.cause, Cause::Fault(_)));
        let text = match stack {
            // Which call of a busy thread meets the exit is a matter of timing.
            Some(stack) if finding.rule() == Rule::ThreadAtExit => self.of_thread(stack),
            Some(stack) => self.of_stack(stack),
            None => self.of_file(&finding.program),
        };
        let is_special = |it: char| it.is_control() || "*#\u{fffd}".contains(it);
        text.replace(is_special, "?").trim().into()
    }

    /// The call, the inner frames, the user's frame, the static and the test.
    fn of_stack(self, stack: &Stack) -> String {
        let inner = |frames: &[Location]| {
            let kept = frames.iter().filter(|frame| self.keeps(frame));
            let mut names: Vec<_> = kept.map(|frame| self.of_frame(frame)).collect();
            names.dedup();
            names.truncate(FRAMES);
            names
        };
        let mut parts = Vec::from_iter(stack.written_call().map(String::from));
        parts.extend(inner(stack.outer_frames()));
        parts.extend(inner(&stack.python));
        let own = stack.innermost(|frame| self.is_users(frame)).map(|frame| self.of_frame(frame));
        parts.extend(own.filter(|own| !parts.contains(own)));
        parts.extend(stack.variable.iter().map(|it| self.of_frame(it)).chain(stack.test.clone()));
        parts.join(" < ")
    }

    /// The outermost frame that the user wrote, which tells one kind of thread from another.
    fn of_thread(self, stack: &Stack) -> String {
        let frames = stack.outer_frames().iter().chain(&stack.python);
        let mut own = frames.filter(|frame| frame.function.is_some() && self.is_users(frame));
        own.next_back().map_or_else(|| self.of_stack(stack), |frame| self.of_frame(frame))
    }

    fn is_users(self, frame: &Location) -> bool {
        usual_owner(frame) == Owner::User && self.keeps(frame)
    }

    fn keeps(self, frame: &Location) -> bool {
        usual_owner(frame) != Owner::Runtime
            && (self == Self::Literal || !changes_with_python(frame))
    }

    fn of_frame(self, frame: &Location) -> String {
        let file = self.of_file(frame.library.as_deref().or(frame.file.as_deref()).unwrap_or("?"));
        match (&frame.function, &frame.library) {
            (Some(function), Some(_)) => format!("{file}:{}", short_name(function)),
            // Python gives a method's class only since 3.11.
            (Some(function), None) if self == Self::Portable => {
                format!("{file}:{}", function.rsplit('.').next().unwrap_or(function))
            }
            (Some(function), None) => format!("{file}:{function}"),
            (None, _) => file,
        }
    }

    fn of_file(self, path: &str) -> String {
        match self {
            Self::Portable => without_version(file_name(path)),
            Self::Literal => file_name(path).into(),
        }
    }
}

/// Whether a frame may be there under one Python, or in one run, and not in the next.
fn changes_with_python(frame: &Location) -> bool {
    let path = frame.library.as_deref().or(frame.file.as_deref()).unwrap_or_default();
    let is_standard = path.contains("/lib/python3") && !path.contains("-packages/");
    let has_no_file = path.starts_with('<') && !["<string>", "<stdin>"].contains(&path);
    // These have no frame of their own since 3.12.
    let is_comprehension = frame.function.as_deref().is_some_and(|name| name.ends_with("comp>"));
    is_standard
        || has_no_file
        || is_comprehension
        || is_generated(frame)
        || frame.owner == Owner::TestRunner
}

/// Leaves out the versions in a file's name, and the hash that a wheel adds to a library's.
fn without_version(name: &str) -> String {
    let is_version = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if name.strip_prefix("python").is_some_and(is_version) {
        return "python".into();
    }
    let Some((stem, _)) = name.rsplit_once(".so").filter(|(_, rest)| is_version(rest)) else {
        return name.into();
    };
    let mut stem = stem.split(".cpython-").next().unwrap_or(stem).trim_end_matches(".abi3");
    while let Some((start, suffix)) = stem.rsplit_once('-')
        && (is_version(suffix)
            || suffix.len() == 8 && suffix.bytes().all(|it| it.is_ascii_hexdigit()))
    {
        stem = start;
    }
    // Boost puts Python's version in the name itself.
    let has_python = stem.trim_end_matches(|it: char| it.is_ascii_digit()).ends_with("python");
    format!(
        "{}.so",
        if has_python { stem.trim_end_matches(|it: char| it.is_ascii_digit()) } else { stem }
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_names_lose_their_versions() {
        for (name, expected) in [
            ("_cl.cpython-311-x86_64-linux-gnu.so", "_cl.so"),
            ("cv2.abi3.so", "cv2.so"),
            ("libboost_python311.so.1.74.0", "libboost_python.so"),
            ("libOpenCL-1ef0e16e.so.1.0.0", "libOpenCL.so"),
            ("libLLVM-14.so.1", "libLLVM.so"),
            ("libc10_cuda.so", "libc10_cuda.so"),
            ("python3.13", "python"),
            ("my.solver.py", "my.solver.py"),
            ("test-2", "test-2"),
        ] {
            assert_eq!(without_version(name), expected);
        }
    }
}
