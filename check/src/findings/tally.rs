//! Reads the faults that the probe has counted.

use std::sync::atomic::Ordering::Relaxed;

use super::finding::{Cause, Finding, Leak, ObjectKind};
use super::resolve::Resolver;
use super::stack::Role;
use crate::ledger::{Fault, Ledger, Site, Tally};

pub fn kind(ledger: &Ledger, tally: &Tally) -> Option<ObjectKind> {
    Some(ObjectKind { api: ledger.text(&tally.api)?, noun: ledger.text(&tally.noun)? })
}

/// Objects that are alive count as a leak only in a process that `has_ended` of its own will. Those
/// that outlived their test count in any.
pub fn read(resolver: &mut Resolver<'_>, tally: &Tally, has_ended: bool) -> Option<Finding> {
    let ledger = resolver.ledger;
    let fault = tally.fault()?;
    let is_leak = fault == Fault::Leaked;
    let now = if is_leak && !has_ended { 0 } else { tally.count.load(Relaxed) };
    let after_test = tally.count_after_test.load(Relaxed);
    let only_outlived_test = after_test > now;
    let count = now.max(after_test);
    if count == 0 {
        return None;
    }
    let sites =
        [(Role::Made, &tally.made), (Role::Released, &tally.released), (Role::Used, &tally.used)];
    let stacks =
        sites.into_iter().filter_map(|(role, site)| Some(resolver.stack(role, Site::load(site)?)));
    let stacks = stacks.collect();
    let kind = kind(ledger, tally);
    let has_handle = kind.is_some() && (!is_leak || count == 1 && !only_outlived_test);
    let bytes = if only_outlived_test { &tally.bytes_after_test } else { &tally.bytes };
    let mut finding = Finding {
        stacks,
        kind,
        count,
        only_outlived_test,
        is_exempt: tally.is_exempt.load(Relaxed) != 0,
        is_curable: tally.is_curable.load(Relaxed) != 0,
        handle: has_handle.then(|| tally.handle.load(Relaxed)),
        code: Some(tally.detail.load(Relaxed) as i32)
            .filter(|&it| fault == Fault::Failed && it != 0),
        leak: is_leak.then(|| Leak::of(count, tally.ever_made.load(Relaxed))),
        bytes: bytes.load(Relaxed),
        ..resolver.finding(Cause::Fault(fault))
    };
    if let Some(culprit) = ledger.tallies.get(tally.culprit.load(Relaxed))
        && culprit.fault() == Some(Fault::ThreadEndedLate)
        && is_leak
        && let Some(culprit) = read(resolver, culprit, false)
    {
        finding.blame(&culprit);
    }
    Some(finding)
}
