//! Reads the ledgers of a run, which may still be going on.

use std::cmp::Reverse;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use super::data::Device;
use super::rows;
use super::totals::Totals;
use crate::findings::Symbols;
use crate::ledger::Mapping;

/// The devices of all processes, and a sentence for each process that could not count everything.
/// `now` is on the ledgers' clock.
pub fn devices(
    folder: &Path,
    now: u64,
    symbols: &mut Symbols,
) -> io::Result<(Vec<Device>, Vec<String>)> {
    let ledgers = Mapping::open_all(folder)?.collect::<io::Result<Vec<_>>>()?;
    // Names take a while to find, so all the numbers are copied first.
    let totals: Vec<_> = ledgers.iter().flat_map(|ledger| Totals::all(ledger, now)).collect();
    let mut devices: Vec<_> =
        totals.into_iter().map(|totals| rows::device(totals, symbols)).collect();
    devices.sort_by_key(|it| (it.number.is_none(), Reverse(it.in_use(|row| row.at_peak))));
    let trouble = |ledger: &Mapping| {
        let why = match (ledger.is_disk_full.load(Relaxed), ledger.overflowed.load(Relaxed)) {
            (0, 0) => return None,
            (0, _) => "it has more stacks, libraries or devices than lastcall has room for",
            _ => "the disk is full (set TMPDIR)",
        };
        Some(format!("process {} may be counted only in part: {why}", ledger.pid.load(Relaxed)))
    };
    Ok((devices, ledgers.iter().filter_map(trouble).collect()))
}
