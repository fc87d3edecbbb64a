//! Finding the files that a C source includes, without a preprocessor.
//!
//! Code is not told from comments or strings, so none of those can hide a directive.

use std::ops::Range;

pub(crate) struct Includes {
    /// Where each name stands, between its quotes or angle brackets, in the order of the text.
    pub(crate) names: Vec<Range<usize>>,
    /// No directive takes its name from a macro, or is spelled in some other rare way.
    pub(crate) are_all: bool,
}

pub(crate) fn includes(text: &str) -> Includes {
    let found = directives(text);
    let is_whole = |name: &&Range<usize>| !text[name.start..name.end].contains('\n');
    let mut names: Vec<_> = found.iter().flatten().filter(is_whole).cloned().collect();
    names.sort_by_key(|name| name.start);
    let has_trigraph = text.contains("??=") || text.contains("??/");
    let are_all = !has_trigraph
        && names.len() == found.len()
        && names.len() == directives(&join_lines(text)).len();
    Includes { names, are_all }
}

/// Joins each line that ends in a backslash to the next.
pub(crate) fn join_lines(text: &str) -> String {
    let lines = text.split_inclusive('\n');
    lines.map(|line| line.trim_end().strip_suffix('\\').unwrap_or(line)).collect()
}

/// The name of each directive that reads a file, if it is written out.
fn directives(text: &str) -> Vec<Option<Range<usize>>> {
    let words = ["include", "import", "embed"].into_iter();
    let directive = |(at, word): (usize, &str)| {
        // A comment may stand between the `#` and the word.
        let before = text[..at].trim_end_matches(|c: char| c != '\n' && c.is_whitespace());
        let after = &text[at + word.len()..];
        let is_directive = ["#", "%:", "*/"].iter().any(|start| before.ends_with(start))
            && !after.starts_with(|c: char| c.is_ascii_alphanumeric());
        is_directive.then(|| {
            let after = after.trim_start_matches([' ', '\t']);
            let (name, _) = match after.split_at_checked(1)? {
                ("\"", rest) => rest.split_once('"')?,
                ("<", rest) => rest.split_once('>')?,
                _ => return None,
            };
            let start = text.len() - after.len() + 1;
            Some(start..start + name.len())
        })
    };
    words.flat_map(|word| text.match_indices(word)).filter_map(directive).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str) -> Option<Vec<&str>> {
        let found = includes(text);
        found.are_all.then(|| found.names.into_iter().map(|name| &text[name]).collect())
    }

    #[test]
    fn no_spelling_of_a_directive_is_missed() {
        for text in
            ["#include <a.h>", " # /* \n */ include\"a.h\"", "%:import <a.h>", "#embed <a.h>"]
        {
            assert_eq!(names(text), Some(vec!["a.h"]), "{text}");
        }
        for text in [
            "#include NAME",
            "#include_next <a.h>",
            "??=include <a.h>",
            "#inc\\ \nlude <a.h>",
            "#include <a\\\n.h>",
            "#include /**/ <a.h>",
        ] {
            assert_eq!(names(text), None, "{text}");
        }
        assert_eq!(names("// They include it.\nx = p.embed; /**/ important"), Some(vec![]));
    }
}
