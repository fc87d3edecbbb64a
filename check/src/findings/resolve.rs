//! Turns the rows of one process's ledger into stacks with names and lines.

use std::sync::atomic::Ordering::Relaxed;

use super::finding::{Cause, Finding, Process};
use super::location::Location;
use super::stack::{Role, Stack};
use super::symbols::Symbols;
use crate::ledger::{Frame, Ledger, Origin, PythonFrame, Site, Snapshot};

pub struct Resolver<'a> {
    pub ledger: &'a Ledger,
    pub symbols: &'a mut Symbols,
}

impl Resolver<'_> {
    pub fn process(&self) -> Process {
        let arguments = self.ledger.arguments.to_text();
        Process {
            rank: self.ledger.rank.load(Relaxed).checked_sub(1),
            id: self.ledger.pid.load(Relaxed),
            arguments: arguments.split_terminator(Ledger::SEPARATOR).map(Into::into).collect(),
            has_python: self.ledger.has_python.load(Relaxed) != 0,
        }
    }

    /// A finding in this process, of which nothing else is known yet.
    pub fn finding(&self, cause: Cause) -> Finding {
        Finding {
            processes: vec![self.process()],
            ..Finding::new(cause, self.ledger.program.to_text())
        }
    }

    pub fn call(&self, site: Site) -> Option<String> {
        match site.function {
            Site::DLCLOSE => Some("dlclose".into()),
            number => self.ledger.text(self.ledger.functions.get(usize::from(number))?),
        }
    }

    pub fn stack(&mut self, role: Role, site: Site) -> Stack {
        let ledger = self.ledger;
        let text = |row| ledger.texts.get(row).map(|text| text.to_text());
        let origin = ledger.origins.get(site.origin);
        let cells = origin.into_iter().flat_map(|origin| &origin.python);
        let python = cells.map_while(|cell| PythonFrame::unpack(cell.load(Relaxed))).map(|frame| {
            self.symbols.with_owner(Location {
                function: text(frame.function),
                file: text(frame.file),
                line: Some(frame.line),
                ..Location::default()
            })
        });
        Stack {
            role,
            python: python.collect(),
            call: self.call(site),
            frames: self.frames(site.stack),
            variable: origin.and_then(|origin| self.variable(origin)),
            test: origin.and_then(|origin| ledger.text(&origin.test)),
        }
    }

    pub fn snapshot(&mut self, role: Role, snapshot: &Snapshot) -> Stack {
        let stack = snapshot.stack.load(Relaxed);
        let origin = snapshot.origin.load(Relaxed);
        self.stack(role, Site { function: Site::NO_FUNCTION, stack, origin })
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
