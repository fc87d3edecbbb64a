//! Writes findings for the tools of a CI: as JUnit's XML, and as SARIF.

use std::env;
use std::path::Path;

use serde_json::{Value, json};

use super::finding::{Finding, Findings, Stack};
use super::html::escape;
use super::report::finding_lines;
use super::words::{cure, message, places};
use crate::terms::Rule;

/// A test case for each rule that was kept, and for each finding.
pub fn junit(findings: &Findings, depth: usize) -> String {
    let case = |class: &str, name: &str, body: String| {
        format!(
            "    <testcase classname=\"lastcall.{class}\" name=\"{}\">{body}</testcase>\n",
            escape(name)
        )
    };
    let mut cases = Vec::new();
    for finding in findings.causes_first() {
        let rule = finding.rule.text();
        let lines: Vec<_> =
            finding_lines(findings, finding, depth).iter().map(|it| escape(it)).collect();
        let message = escape(&message(finding));
        let failure = format!(
            "<failure type=\"{rule}\" message=\"{message}\">{}</failure>",
            lines.join("\n")
        );
        cases.push(case(rule, &finding.signature(), failure));
    }
    let failures = cases.len();
    let mut errors = findings.unseen.clone();
    errors.extend(findings.saw_no_driver().then(|| "no CUDA or OpenCL call was seen".into()));
    let error = |why: &String| case("check", why, format!("<error message=\"{}\"/>", escape(why)));
    cases.extend(errors.iter().map(error));
    let kept = Rule::ALL.iter().filter(|&&rule| findings.iter().all(|it| it.rule != rule));
    cases.extend(kept.map(|rule| case(rule.text(), "no finding", String::new())));
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  \
         <testsuite name=\"lastcall\" tests=\"{}\" failures=\"{failures}\" errors=\"{}\">\n{}  \
         </testsuite>\n</testsuites>\n",
        cases.len(),
        errors.len(),
        cases.concat()
    )
}

/// Relative to the current folder where it can be, which is how a code host finds the file.
fn uri(path: &str) -> String {
    let folder = env::current_dir().unwrap_or_default();
    let path = Path::new(path).strip_prefix(folder).ok().and_then(Path::to_str).unwrap_or(path);
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let scheme = if path.starts_with('/') { "file://" } else { "" };
    scheme.to_owned() + &path.bytes().map(encode).collect::<String>()
}

fn location(stack: &Stack) -> Option<Value> {
    let frame =
        stack.user_frame().into_iter().chain(&stack.variable).find(|it| it.line > Some(0))?;
    Some(json!({
        "physicalLocation": {
            "artifactLocation": { "uri": uri(frame.file.as_deref()?) },
            "region": { "startLine": frame.line },
        },
        "message": { "text": stack.role },
    }))
}

fn result(finding: &Finding) -> Value {
    let text = [vec![message(finding)], places(finding), vec![format!("cure: {}", cure(finding))]];
    let program =
        json!({ "physicalLocation": { "artifactLocation": { "uri": uri(&finding.program) } } });
    let related = finding.stacks.iter().filter(|&stack| Some(stack) != finding.main_stack());
    let mut related: Vec<_> = related.filter_map(location).collect();
    for (id, location) in related.iter_mut().enumerate() {
        location["id"] = id.into();
    }
    json!({
        "ruleId": finding.rule.text(),
        "level": "error",
        // Brackets would begin a link.
        "message": { "text": text.concat().join("\n").replace('[', "\\[").replace(']', "\\]") },
        "locations": [finding.main_stack().and_then(location).unwrap_or(program)],
        "relatedLocations": related,
        "partialFingerprints": { "stack/v1": finding.signature() },
        "occurrenceCount": finding.count,
    })
}

pub fn sarif(findings: &Findings) -> Value {
    let rules: Value = Rule::ALL.iter().map(|rule| json!({ "id": rule.text() })).collect();
    json!({
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "lastcall", "version": env!("CARGO_PKG_VERSION"), "rules": rules } },
            "invocations": [{ "executionSuccessful": findings.unseen.is_empty() && !findings.saw_no_driver() }],
            "results": findings.causes_first().into_iter().map(result).collect::<Value>(),
        }],
    })
}
