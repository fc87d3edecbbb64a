//! Writes findings as SARIF 2.1.0, with every field that GitHub's code scanning requires.

use std::env;
use std::path::{Component, Path, PathBuf};

use serde_json::{Value, json};

use super::wording::{
    Report, cure, main_frame, message, places, role_name, rule_meaning, source_line,
};
use crate::findings::{Finding, Stack};
use crate::ledger::Rule;

const SCHEMA: &str = "https://json.schemastore.org/sarif-2.1.0.json";

pub fn write(report: &Report<'_>) -> String {
    let findings = report.findings;
    let driver = json!({
        "name": "lastcall",
        "version": env!("CARGO_PKG_VERSION"),
        "rules": Rule::WORST_FIRST.map(rule),
    });
    let document = json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": driver },
            "invocations": [{ "executionSuccessful": findings.unseen.is_empty() && !report.misses_gpu() }],
            "results": findings.causes_first().into_iter().map(result).collect::<Value>(),
        }],
    });
    format!("{document:#}\n")
}

fn rule(rule: Rule) -> Value {
    let meaning = rule_meaning(rule);
    let help = format!(
        "{meaning} Each finding ends with its cure. `--allow {}` accepts them all.",
        rule.name()
    );
    json!({
        "id": rule.name(),
        "shortDescription": { "text": meaning },
        "fullDescription": { "text": meaning },
        "help": { "text": help },
    })
}

fn result(finding: &Finding) -> Value {
    let text = [vec![message(finding)], places(finding), vec![format!("cure: {}", cure(finding))]];
    let program = json!({ "physicalLocation": place(&finding.program, 1, 0) });
    let related = finding.stacks.iter().filter(|&stack| Some(stack) != finding.main_stack());
    let mut related: Vec<_> = related.filter_map(location).collect();
    for (id, location) in related.iter_mut().enumerate() {
        location["id"] = id.into();
    }
    json!({
        "ruleId": finding.rule().name(),
        "level": "error",
        // Brackets would begin a link.
        "message": { "text": text.concat().join("\n").replace('[', "\\[").replace(']', "\\]") },
        "locations": [finding.main_stack().and_then(location).unwrap_or(program)],
        "relatedLocations": related,
        "partialFingerprints": { "stack/v1": finding.signature() },
        "occurrenceCount": finding.count,
    })
}

fn location(stack: &Stack) -> Option<Value> {
    let frame = main_frame(stack)?;
    let length = source_line(frame).map_or(0, |line| line.encode_utf16().count());
    Some(json!({
        "physicalLocation": place(frame.file.as_deref()?, frame.line?, length),
        "message": { "text": role_name(stack.role) },
    }))
}

/// The whole of a line that has this length.
fn place(path: &str, line: u32, length: usize) -> Value {
    json!({
        "artifactLocation": { "uri": uri(path.as_ref(), &env::current_dir().unwrap_or_default()) },
        "region": { "startLine": line, "startColumn": 1, "endLine": line, "endColumn": length + 1 },
    })
}

/// Relative to `folder` where it can be, which is how a code host finds the file. SARIF forbids `..`,
/// which a build in a folder of its own puts in every path.
fn uri(path: &Path, folder: &Path) -> String {
    let whole = folder.join(path);
    let whole = whole.canonicalize().unwrap_or_else(|_| without_dots(&whole));
    let path = whole.strip_prefix(folder).unwrap_or(&whole).to_string_lossy();
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let scheme = if path.starts_with('/') { "file://" } else { "" };
    scheme.to_owned() + &path.bytes().map(encode).collect::<String>()
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => _ = plain.pop(),
            other => plain.push(other),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    #[test]
    fn uri_has_no_dots() {
        for (path, expected) in [
            ("/missing/app/build/../src/./a b.c", "src/a%20b.c"),
            ("build/../a.c", "a.c"),
            ("../other/a.c", "file:///missing/other/a.c"),
        ] {
            assert_eq!(super::uri(path.as_ref(), "/missing/app".as_ref()), expected);
        }
    }
}
