//! What a report is made from, and its last lines.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::message::{leak_name, outcome_text};
use super::plain::{count, size};
use crate::findings::{Finding, Findings, Leak, Outcome};

pub struct Report<'a> {
    pub findings: &'a Findings,
    /// One for each run.
    pub outcomes: &'a [Outcome],
    /// How many lines a stack gets, if the user has said. Zero means all.
    pub depth: Option<usize>,
    pub has_timeline: bool,
    /// Whether a program that uses no GPU is as it should be.
    pub allows_no_gpu: bool,
    /// The status of a program that failed, if the command's own status does not show that.
    pub hidden_failure: Option<u8>,
}

impl<'a> Report<'a> {
    pub fn new(findings: &'a Findings, outcomes: &'a [Outcome]) -> Self {
        Self {
            findings,
            outcomes,
            depth: None,
            has_timeline: false,
            allows_no_gpu: false,
            hidden_failure: None,
        }
    }

    /// Whether nothing was checked, although something should have been.
    pub fn misses_gpu(&self) -> bool {
        self.findings.saw_no_gpu() && !self.allows_no_gpu
    }
}

/// The last line is the verdict. Those that start with a space belong to the one before.
pub fn summary(report: &Report<'_>) -> Vec<String> {
    let findings = report.findings;
    let mut lines = leaks_by_library(findings.all());
    for name in &findings.frameworks {
        lines.push(format!("`--framework {name}` leaves out what {name} keeps on purpose"));
    }
    lines.extend(
        findings.unused_suppressions.iter().map(|line| format!("unused suppression: {line}")),
    );
    if findings.is_incomplete {
        lines.push("the program has more call sites or threads than can be recorded, so findings may be missing".into());
    }
    lines.extend(findings.unseen.iter().cloned());
    if findings.has_graphics {
        lines.push("Vulkan and OpenGL are checked only for a crash or a hang, and not for leaks or wrong calls".into());
    }
    if report.misses_gpu() {
        lines.push("add --allow-no-gpu to let a program pass that uses no GPU".into());
    }

    let calls = match findings.calls {
        0 => String::new(),
        calls => format!(" in {}", count(calls, "driver call")),
    };
    let mut verdict = match findings.all().len() as u64 {
        0 if !findings.unseen.is_empty() => "the check is incomplete".to_owned(),
        0 if findings.saw_no_gpu() => "no use of a GPU driver was seen".to_owned(),
        0 => format!("no findings{calls}"),
        found => format!("{}{calls}", count(found, "finding")),
    };
    if findings.suppressed() > 0 {
        verdict += &format!(", {} suppressed", findings.suppressed());
    }
    let failed = report.outcomes.iter().filter(|outcome| !outcome.has_succeeded()).count();
    verdict += &match report.outcomes {
        [outcome] => format!("; {}", outcome_text(outcome)),
        all => format!("; the program failed in {failed} of {} runs", all.len()),
    };
    if let Some(status) = report.hidden_failure {
        verdict += &format!(". Add --keep-status to make lastcall exit with its status, {status}");
    }
    lines.push(verdict);
    lines
}

/// A line for each library, the largest first, if there are several leaks. Then what their kinds mean.
fn leaks_by_library(findings: &[Finding]) -> Vec<String> {
    let leaks: Vec<_> = findings.iter().filter(|finding| finding.leak.is_some()).collect();
    let mut libraries = BTreeMap::<_, Vec<&Finding>>::new();
    for finding in &leaks {
        libraries
            .entry(finding.main_stack().map_or("unknown code", |it| it.library()))
            .or_default()
            .push(finding);
    }
    let bytes = |all: &[&Finding]| all.iter().fold(0u64, |sum, it| sum.saturating_add(it.bytes));
    let objects = |all: &[&Finding], leak| {
        all.iter()
            .filter(|it| it.leak == Some(leak))
            .fold(0u64, |sum, it| sum.saturating_add(it.count))
    };
    let kinds_among = |all: &[&Finding]| {
        Vec::from_iter(Leak::WORST_FIRST.into_iter().filter(|&it| objects(all, it) > 0))
    };

    let mut lines = Vec::new();
    if leaks.len() > 1 {
        lines.push("objects that were left, by library".into());
        let mut libraries = Vec::from_iter(libraries);
        libraries.sort_by_key(|(_, all)| Reverse(bytes(all)));
        for (library, all) in libraries {
            let part = |leak| format!("{} {}", objects(&all, leak), leak_name(leak));
            let parts: Vec<_> = kinds_among(&all).into_iter().map(part).collect();
            let total = Some(bytes(&all)).filter(|&it| it != 0).map(|it| format!("; {}", size(it)));
            lines.push(format!("  {library}: {}{}", parts.join(", "), total.unwrap_or_default()));
        }
    }
    let meaning = |leak| match leak {
        Leak::PiledUp => "piled-up means ten or more from one place",
        Leak::Lost => "lost means that others from that place were released",
        Leak::Kept => "kept means that none from that place was released, as in a cache",
    };
    let meanings: Vec<_> = kinds_among(&leaks).into_iter().map(meaning).collect();
    lines.extend((!meanings.is_empty()).then(|| meanings.join("; ")));
    lines
}
