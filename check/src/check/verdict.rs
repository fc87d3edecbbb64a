//! Turns the ledgers of one run, and how it ended, into findings.

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, io};

use super::finding::{Cause, Finding};
use super::reader::Reader;
use super::story::Story;
use super::supervise::Ending;
use super::symbols::Symbols;
use crate::ledger::{Mapping, Site, Tally};
use crate::terms::Phase;

#[derive(Default)]
pub struct Verdict {
    pub findings: Vec<Finding>,
    /// One for each process, oldest first, if they were asked for.
    pub stories: Vec<Story>,
    pub calls: u64,
    /// Whether a ledger had no room for something.
    pub is_incomplete: bool,
    /// A sentence for each process that could not be checked.
    pub unseen: Vec<String>,
}

pub fn form(
    folder: &Path,
    program: &OsStr,
    ending: &Ending,
    symbols: &mut Symbols,
    wants_stories: bool,
) -> io::Result<Verdict> {
    let mut paths =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    // A reader that has seen enough, as `head` has, ends a program in the ordinary way.
    let own_signal = ending.status.and_then(|status| status.signal());
    let own_signal = own_signal.filter(|&it| it != libc::SIGPIPE && ending.interrupted.is_none());
    let mut verdict = Verdict::default();
    let (mut seen, mut has_hang) = (std::collections::HashSet::new(), false);

    // Newest first: an older ledger with the same process id is from before an `exec`.
    for path in paths.iter().rev() {
        let Some(ledger) = Mapping::open(path)? else { continue };
        let calls = ledger
            .threads
            .rows()
            .iter()
            .fold(0u64, |sum, row| sum.saturating_add(row.calls.load(Relaxed)));
        let pid = ledger.pid.load(Relaxed);
        if ledger.is_disk_full.load(Relaxed) != 0 {
            let program = ledger.program.to_text();
            verdict.unseen.push(format!(
                "process {pid} ({program}) went unchecked in part: {folder:?} is full (set TMPDIR)"
            ));
        }
        if calls == 0 && ledger.phase.load(Relaxed) == Phase::Running as u32 {
            continue;
        }
        let is_last = seen.insert(pid);
        let is_own_child = is_last && pid == ending.pid;
        let phase = Phase::ALL.get(ledger.phase.load(Relaxed) as usize).copied();
        let signal = if is_own_child {
            own_signal
        } else {
            Some(ledger.signal.load(Relaxed) as i32).filter(|&it| it != 0)
        };
        let death = if is_last && ending.timed_out.contains(&pid) {
            has_hang = true;
            Some(Cause::Hang { phase })
        } else {
            signal.map(|signal| Cause::Crash { signal, phase })
        };
        // A process that was cut short had no chance to release anything.
        let has_exited = ledger.ended.load(Relaxed) != 0
            || is_own_child && ending.status.is_some_and(|it| it.code().is_some());
        let counts_leaks = has_exited && death.is_none();

        let mut reader = Reader { ledger: &ledger, symbols };
        let tallies = ledger.tallies.rows().iter();
        let faults: Vec<_> =
            tallies.filter_map(|tally| Some((tally, reader.fault(tally, counts_leaks)?))).collect();
        let death = death.map(|cause| reader.death(cause, &faults));
        if wants_stories && is_last {
            verdict.stories.insert(0, reader.story(death.as_ref()));
        }
        verdict.findings.extend(death);
        verdict.findings.extend(faults.into_iter().map(|(_, finding)| finding));
        verdict.calls = verdict.calls.saturating_add(calls);
        verdict.is_incomplete |= ledger.overflowed.load(Relaxed) != 0;
    }

    let unexplained = [
        own_signal
            .filter(|_| !seen.contains(&ending.pid))
            .map(|signal| Cause::Crash { signal, phase: None }),
        (!ending.timed_out.is_empty() && !has_hang).then_some(Cause::Hang { phase: None }),
    ];
    let program = program.to_string_lossy();
    verdict.findings.extend(
        unexplained.into_iter().flatten().map(|cause| Finding::new(cause, program.to_string())),
    );
    Ok(verdict)
}

/// The faults so far that lie in a test. An object that it made and has not released counts as a leak.
pub fn of_test(folder: &Path, test: &str) -> io::Result<Verdict> {
    let mut symbols = Symbols::default();
    let mut verdict = Verdict::default();
    for entry in fs::read_dir(folder)? {
        let Some(ledger) = Mapping::open(&entry?.path())? else { continue };
        let is_of_test = |tally: &&Tally| {
            let site = Site::load(&tally.used).or(Site::load(&tally.made));
            let origin = site.and_then(|site| ledger.origins.get(site.origin));
            let name = origin.and_then(|origin| ledger.texts.get(origin.test.load(Relaxed)));
            name.is_some_and(|name| name.is(test.as_bytes()))
        };
        let mut reader = Reader { ledger: &ledger, symbols: &mut symbols };
        let tallies = ledger.tallies.rows().iter().filter(is_of_test);
        verdict.findings.extend(tallies.filter_map(|tally| reader.fault(tally, true)));
    }
    Ok(verdict)
}
