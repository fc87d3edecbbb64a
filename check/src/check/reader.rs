//! Reads findings and their stacks out of one process's ledger.

use std::sync::atomic::Ordering::Relaxed;

use super::finding::{Cause, Finding, LastCalls, Process, Stack};
use super::leaks::Leak;
use super::symbols::{Location, Symbols};
use crate::ledger::{Frame, Ledger, Origin, PythonFrame, Site, Tally};
use crate::terms::{Fault, Phase, Rule};

pub struct Reader<'a> {
    pub ledger: &'a Ledger,
    pub symbols: &'a mut Symbols,
}

impl Reader<'_> {
    pub fn process(&self) -> Process {
        let arguments = self.ledger.arguments.to_text();
        Process {
            rank: self.ledger.rank.load(Relaxed).checked_sub(1),
            id: self.ledger.pid.load(Relaxed),
            arguments: arguments.split_terminator(Ledger::SEPARATOR).map(Into::into).collect(),
            has_python: self.ledger.has_python.load(Relaxed) != 0,
        }
    }

    fn finding(&self, cause: Cause) -> Finding {
        Finding {
            processes: vec![self.process()],
            ..Finding::new(cause, self.ledger.program.to_text())
        }
    }

    pub fn fault(&mut self, tally: &Tally, counts_leaks: bool) -> Option<Finding> {
        let fault = tally.fault()?;
        let count = tally.count.load(Relaxed);
        if count == 0 || fault == Fault::Leaked && !counts_leaks {
            return None;
        }
        let mut finding = self.finding(Cause::Fault(fault));
        let kind = tally.kind();
        let sites = [("made", &tally.made), ("released", &tally.released), ("used", &tally.used)];
        let stacks =
            sites.into_iter().filter_map(|(role, site)| Some(self.stack(role, Site::load(site)?)));
        finding.stacks = stacks.collect();
        finding.kind = kind;
        finding.is_curable = tally.is_curable.load(Relaxed) != 0;
        finding.handle = (kind.is_some() && (fault != Fault::Leaked || count == 1))
            .then(|| tally.handle.load(Relaxed));
        finding.code = (fault == Fault::Failed)
            .then(|| tally.detail.load(Relaxed) as i32)
            .filter(|&code| code != 0);
        finding.count = count;
        finding.leak =
            (fault == Fault::Leaked).then(|| Leak::of(count, tally.ever_made.load(Relaxed)));
        finding.bytes = tally.bytes.load(Relaxed);
        if fault == Fault::Leaked
            && let Some(culprit) = self.ledger.tallies.get(tally.culprit.load(Relaxed))
            && let Some(culprit) = self.fault(culprit, false)
        {
            finding.blame(&culprit);
        }
        Some(finding)
    }

    /// `faults` are the process's other findings, in the order in which they first happened.
    pub fn death(&mut self, cause: Cause, faults: &[(&Tally, Finding)]) -> Finding {
        let ledger = self.ledger;
        let mut finding = self.finding(cause);
        if let Some(culprit) = self.culprit(faults) {
            finding.blame(culprit);
        }
        if ledger.is_signal_in_daemon.load(Relaxed) != 0 {
            finding.is_in_daemon = true;
            finding.is_curable = true;
        }
        let frames = self.frames(ledger.signal_stack.load(Relaxed));
        if !frames.is_empty() {
            finding.stacks.push(Stack { role: "crashed", frames, ..Stack::default() });
        }
        for row in ledger.threads.rows() {
            let (thread, is_inside) = (row.id.load(Relaxed), row.inside.load(Relaxed) != 0);
            // Python has freed a daemon thread's frames by the time that it crashes.
            if finding.is_in_daemon
                && thread == ledger.signal_thread.load(Relaxed)
                && let Some(site) = row.last_calls().filter(|site| site.origin != 0).last()
            {
                finding.stacks.push(self.stack("last", site));
            }
            if let Some(site) = row.last_calls().last().filter(|_| is_inside) {
                let stack = self.stack("inside", site);
                if !finding.stacks.contains(&stack) {
                    finding.stacks.push(stack);
                }
            }
            if thread != 0 {
                let calls = row.last_calls().map(|site| self.call(site)).collect();
                finding.last_calls.push(LastCalls { thread, calls, is_inside });
            }
        }
        finding
    }

    /// A fault in one of the dying thread's last calls, or else the first that concerns the exit, if the
    /// vendor's part of that had begun.
    fn culprit<'f>(&self, faults: &'f [(&Tally, Finding)]) -> Option<&'f Finding> {
        let dying = self.ledger.signal_thread.load(Relaxed);
        let threads = self.ledger.threads.rows().iter().filter(|row| match dying {
            0 => row.inside.load(Relaxed) != 0,
            _ => row.id.load(Relaxed) == dying,
        });
        let last_calls: Vec<_> = threads.flat_map(|row| row.last_calls()).collect();
        let with_call =
            |&site| faults.iter().find(|(tally, _)| Site::load(&tally.used) == Some(site));
        let is_late = self.ledger.phase.load(Relaxed) >= Phase::VendorHandlers as u32;
        let of_exit = [Rule::LateCall, Rule::ThreadAtExit, Rule::InFlightAtExit];
        let at_exit = || faults.iter().find(|(_, fault)| is_late && of_exit.contains(&fault.rule));
        last_calls.iter().rev().find_map(with_call).or_else(at_exit).map(|(_, finding)| finding)
    }

    /// The function's name as the vendor's manual has it, without `_v2` and the like.
    fn call(&self, site: Site) -> String {
        let name = self
            .ledger
            .functions
            .get(usize::from(site.function))
            .map(|name| name.to_text())
            .unwrap_or_default();
        name.split('_').next().unwrap_or_default().to_owned()
    }

    pub fn stack(&mut self, role: &'static str, site: Site) -> Stack {
        let ledger = self.ledger;
        let text = |row| ledger.texts.get(row).map(|text| text.to_text());
        let origin = ledger.origins.get(site.origin);
        let python = origin.into_iter().flat_map(|origin| &origin.python);
        let python =
            python.map_while(|cell| PythonFrame::unpack(cell.load(Relaxed))).map(|frame| {
                Location {
                    function: text(frame.function),
                    file: text(frame.file),
                    line: Some(frame.line),
                    ..Location::default()
                }
            });
        Stack {
            role,
            call: (site.function != Site::NO_FUNCTION).then(|| self.call(site)),
            frames: self.frames(site.stack),
            python: python.collect(),
            variable: origin.and_then(|origin| self.variable(origin)),
            test: origin.and_then(|origin| text(origin.test.load(Relaxed))),
        }
    }

    /// A compiler registers a static's destructor with the static's address, on the line that defines it.
    fn variable(&mut self, origin: &Origin) -> Option<Location> {
        let [_, argument, caller] =
            origin.handler.each_ref().map(|it| Frame::unpack(it.load(Relaxed)));
        let argument = argument?;
        let name = self.variable_name(argument)?;
        // After a tail call, the caller is the dynamic linker.
        let place = caller.filter(|caller| caller.image == argument.image).unwrap_or(argument);
        let place = self.locate(place).into_iter().next()?;
        Some(Location { function: Some(name), ..place })
    }

    pub fn variable_name(&mut self, address: Frame) -> Option<String> {
        self.symbols.variable(self.image(address)?, address.offset)
    }

    pub fn image(&self, frame: Frame) -> Option<Vec<u8>> {
        self.ledger.images.get(frame.image).map(|path| path.bytes().collect())
    }

    pub fn locate(&mut self, frame: Frame) -> Vec<Location> {
        self.symbols.locate(self.image(frame), frame.offset)
    }

    fn frames(&mut self, row: u32) -> Vec<Location> {
        let cells = self.ledger.stacks.get(row).into_iter().flatten();
        let mut frames = Vec::new();
        for frame in cells.map_while(|cell| Frame::unpack(cell.load(Relaxed))) {
            frames.extend(self.locate(frame));
            // What lies beyond is libc's start-up.
            if frames.last().is_some_and(|frame| frame.function.as_deref() == Some("main")) {
                break;
            }
        }
        frames
    }
}
