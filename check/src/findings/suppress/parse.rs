//! Reads a suppressions file.

use super::line::{Limit, Place, Suppression};
use crate::ledger::Rule;

/// How much of a line a message repeats.
const LONGEST_QUOTE: usize = 200;

/// Each suppression comes with its line's number and text.
pub fn parse(bytes: &[u8]) -> Result<Vec<(String, Suppression)>, String> {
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

fn quote(text: &str) -> String {
    match text.char_indices().nth(LONGEST_QUOTE) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
