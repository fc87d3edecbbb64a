//! `--allow`, `--framework`, and suppressions files.

mod line;
mod parse;

use std::fs;
use std::path::PathBuf;

use self::line::{Limit, Place, Suppression};
use self::parse::parse;
use super::finding::{Finding, Leak};
use crate::ledger::Rule;

/// What each framework keeps on purpose.
pub const FRAMEWORKS: [(&str, &str); 6] = [
    ("cupy", include_str!("../../../suppressions/cupy.txt")),
    ("jax", include_str!("../../../suppressions/jax.txt")),
    ("opencv", include_str!("../../../suppressions/opencv.txt")),
    ("pyopencl", include_str!("../../../suppressions/pyopencl.txt")),
    ("pytorch", include_str!("../../../suppressions/pytorch.txt")),
    ("tinygrad", include_str!("../../../suppressions/tinygrad.txt")),
];

pub struct Suppressions(Vec<Entry>);

struct Entry {
    suppression: Suppression,
    /// For a line of the user's that has covered nothing yet, how to name it.
    unused: Option<String>,
    /// The objects or repeats that it has covered in this run.
    spent: u64,
}

impl Suppressions {
    pub fn load(
        allowed: &[Rule],
        frameworks: &[String],
        files: &[PathBuf],
    ) -> Result<Self, String> {
        let entry = |suppression, unused| Entry { suppression, unused, spent: 0 };
        let mut all = Vec::new();
        for path in files {
            let bytes = fs::read(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
            for (line, suppression) in
                parse(&bytes).map_err(|error| format!("{path:?}, {error}"))?
            {
                all.push(entry(suppression, Some(format!("{}:{line}", path.display()))));
            }
        }
        for (_, text) in
            FRAMEWORKS.iter().filter(|(name, _)| frameworks.iter().any(|it| it == name))
        {
            all.extend(parse(text.as_bytes())?.into_iter().map(|(_, it)| entry(it, None)));
        }
        let anywhere =
            |&rule| Suppression { rule: Some(rule), limit: Limit::None, place: Place::Anywhere };
        all.extend(allowed.iter().map(|rule| entry(anywhere(rule), None)));
        Ok(Self(all))
    }

    pub fn begin_run(&mut self) {
        for entry in &mut self.0 {
            entry.spent = 0;
        }
    }

    pub fn covers(&mut self, finding: &Finding) -> bool {
        let signatures = finding.signatures();
        let mut is_covered = false;
        let mut allowances = Vec::new();
        for entry in self.0.iter_mut().filter(|it| it.suppression.fits(finding, &signatures)) {
            entry.unused = None;
            match entry.suppression.limit {
                Limit::None => is_covered = true,
                Limit::Few => is_covered |= finding.leak != Some(Leak::PiledUp),
                Limit::Most(most) => allowances.push((most, &mut entry.spent)),
            }
        }
        // Lines for the same place add up, as they do when a newer file is appended to an older.
        let room =
            allowances.iter().fold(0u64, |room, (most, spent)| room.saturating_add(most - **spent));
        if is_covered || room < finding.count {
            return is_covered;
        }
        let mut left = finding.count;
        for (most, spent) in allowances {
            let taken = left.min(most - *spent);
            *spent += taken;
            left -= taken;
        }
        true
    }

    pub fn unused(&self) -> Vec<String> {
        self.0.iter().filter_map(|entry| entry.unused.clone()).collect()
    }
}

/// The frameworks whose suppressions would cover some of the findings.
pub fn frameworks_among(findings: &[Finding]) -> Vec<&'static str> {
    let helps = |name: &&str| {
        let shipped = Suppressions::load(&[], &[name.to_string()], &[]);
        shipped.is_ok_and(|mut shipped| {
            findings
                .iter()
                .any(|finding| finding.leak != Some(Leak::PiledUp) && shipped.covers(finding))
        })
    };
    FRAMEWORKS.iter().map(|&(name, _)| name).filter(helps).collect()
}
