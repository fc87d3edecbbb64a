//! Turns the ledgers of one run, and how it ended, into findings.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use super::finding::{Cause, Finding};
use super::outcome::{LiveProcess, Outcome};
use super::resolve::Resolver;
use super::story::{self, Story};
use super::symbols::Symbols;
use super::{crash, hang, tally};
use crate::ledger::{Fault, Ledger, Mapping, Phase, Site, Tally};

#[derive(Default)]
pub struct Verdict {
    pub findings: Vec<Finding>,
    /// One for each process, oldest first, if they were asked for.
    pub stories: Vec<Story>,
    pub calls: u64,
    /// Whether a process has used Vulkan or OpenGL.
    pub has_graphics: bool,
    /// Whether a ledger had no room for something.
    pub is_incomplete: bool,
    /// A sentence for each process that could not be checked.
    pub unseen: Vec<String>,
}

/// Whether a process is one that `check` is about, and not a helper such as a shell or a compiler.
fn is_of_interest(ledger: &Ledger) -> bool {
    ledger.calls() > 0 || ledger.has_graphics.load(Relaxed) != 0 || ledger.phase() != Phase::Running
}

pub fn of_run(
    folder: &Path,
    program: &OsStr,
    outcome: &Outcome,
    symbols: &mut Symbols,
    wants_stories: bool,
) -> io::Result<Verdict> {
    // A reader that has seen enough, as `head` has, ends a program in the ordinary way.
    let own_signal = outcome.status.and_then(|status| status.signal());
    let own_signal = own_signal.filter(|&it| it != libc::SIGPIPE && outcome.interrupted.is_none());
    let hung = hung_processes(folder, outcome)?;
    let mut verdict = Verdict::default();
    let mut seen = HashSet::new();

    // Newest first: an older ledger with the same process id is from before an `exec`.
    for ledger in Mapping::open_all(folder)?.rev() {
        let ledger = ledger?;
        let pid = ledger.pid.load(Relaxed);
        if ledger.is_disk_full.load(Relaxed) != 0 {
            let program = ledger.program.to_text();
            verdict.unseen.push(format!(
                "process {pid} ({program}) went unchecked in part: {folder:?} is full (set TMPDIR)"
            ));
        }
        let is_last = seen.insert(pid);
        let is_own_child = is_last && pid == outcome.pid;
        let as_hung = hung.iter().find(|process| is_last && process.id == pid);
        if !is_of_interest(&ledger) && !is_own_child && as_hung.is_none() {
            continue;
        }
        let noted_signal = Some(ledger.signal.load(Relaxed) as i32).filter(|&it| it != 0);
        let signal = if is_own_child { own_signal } else { noted_signal };
        // A process that was cut short had no chance to release anything.
        let has_exited = ledger.ended.load(Relaxed) != 0
            || is_own_child && outcome.status.is_some_and(|it| it.code().is_some());
        let has_ended = has_exited && signal.is_none() && as_hung.is_none();

        let resolver = &mut Resolver { ledger: &ledger, symbols };
        let tallies = ledger.tallies.rows().iter();
        let faults: Vec<_> =
            tallies.filter_map(|it| Some((it, tally::read(resolver, it, has_ended)?))).collect();
        let death = match as_hung {
            Some(process) => Some(hang::read(resolver, process, &faults)),
            None => signal.map(|signal| crash::read(resolver, signal, &faults)),
        };
        if wants_stories && is_last {
            verdict.stories.insert(0, story::read(resolver, death.as_ref()));
        }
        verdict.findings.extend(death.or_else(|| crash::read_outrun(resolver)));
        verdict.findings.extend(faults.into_iter().map(|(_, finding)| finding));
        verdict.calls = verdict.calls.saturating_add(ledger.calls());
        verdict.has_graphics |= ledger.has_graphics.load(Relaxed) != 0;
        verdict.is_incomplete |= ledger.overflowed.load(Relaxed) != 0;
    }

    if let Some(signal) = own_signal.filter(|_| !seen.contains(&outcome.pid)) {
        let cause = Cause::Crash { signal, moment: None };
        verdict.findings.push(Finding::new(cause, program.to_string_lossy().into()));
    }
    for process in hung.iter().filter(|process| !seen.contains(&process.id)) {
        verdict.findings.push(Finding::new(Cause::Hang { moment: None }, process.program.clone()));
    }
    Ok(verdict)
}

/// Of the processes that were left at the time limit, those of interest. If there is none, then all
/// but those that can only be waiting for a child, as a shell is.
fn hung_processes<'a>(folder: &Path, outcome: &'a Outcome) -> io::Result<Vec<&'a LiveProcess>> {
    if outcome.timed_out.is_empty() {
        return Ok(Vec::new());
    }
    let mut of_interest = HashSet::new();
    for ledger in Mapping::open_all(folder)? {
        let ledger = ledger?;
        of_interest.extend(is_of_interest(&ledger).then(|| ledger.pid.load(Relaxed)));
    }
    let all = outcome.timed_out.iter();
    let mut hung: Vec<_> = all.clone().filter(|it| of_interest.contains(&it.id)).collect();
    if hung.is_empty() {
        hung.extend(all.filter(|process| process.threads.len() > 1 || !process.has_children));
    }
    Ok(hung)
}

/// The faults so far that lie in a test that has ended. An object that it made and has not released
/// counts as a leak. The ledger keeps that, so that the verdict of the whole run agrees with this one.
pub fn of_test(folder: &Path, test: &str, symbols: &mut Symbols) -> io::Result<Verdict> {
    let mut verdict = Verdict::default();
    for ledger in Mapping::open_all(folder)? {
        let ledger = ledger?;
        let resolver = &mut Resolver { ledger: &ledger, symbols };
        for tally in tallies_of(&ledger, test) {
            if tally.fault() == Some(Fault::Leaked) {
                tally.count_after_test.store(tally.count.load(Relaxed), Relaxed);
                tally.bytes_after_test.store(tally.bytes.load(Relaxed), Relaxed);
            }
            verdict.findings.extend(tally::read(resolver, tally, false));
        }
    }
    Ok(verdict)
}

/// Has the verdict of the run leave out what a test, or a fixture on its behalf, has done.
pub fn exempt_test(folder: &Path, test: &str) -> io::Result<()> {
    for ledger in Mapping::open_all(folder)? {
        let ledger = ledger?;
        for stage in ["", " (setup)", " (teardown)"] {
            tallies_of(&ledger, &format!("{test}{stage}"))
                .for_each(|it| it.is_exempt.store(1, Relaxed));
        }
    }
    Ok(())
}

fn tallies_of<'a>(ledger: &'a Ledger, test: &str) -> impl Iterator<Item = &'a Tally> {
    ledger.tallies.rows().iter().filter(|tally| {
        let site = Site::load(&tally.used).or(Site::load(&tally.made));
        let origin = site.and_then(|site| ledger.origins.get(site.origin));
        let name = origin.and_then(|origin| ledger.texts.get(origin.test.load(Relaxed)));
        name.is_some_and(|name| name.is(test.as_bytes()))
    })
}
