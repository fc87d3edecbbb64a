//! Adds up the stacks of a device to a row for each line, and for each pool's idle part.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use super::data::{Amount, Device, Path, PoolUse, Row};
use super::growth::{Growth, Timeline, Trend, judge};
use super::holder::{Holder, path};
use super::totals::{Numbers, Totals};
use crate::findings::{Location, Resolver, Role, Symbols};
use crate::ledger::{Pool, Site};

pub fn device(totals: Totals<'_>, symbols: &mut Symbols) -> Device {
    let Totals { ledger, source, mut device, timeline, holders } = totals;
    let mut resolver = Resolver { ledger, symbols };
    let is_host = device.number.is_none();
    let samples = timeline.times.len();
    let mut describe = |site: Option<Site>| {
        let site = match site {
            None => return (Holder::OtherStacks, Vec::new()),
            Some(Site { function: Site::BACKWARD_PASS, .. }) => {
                return (Holder::BackwardPass, Vec::new());
            }
            Some(site) => site,
        };
        let stack = resolver.stack(Role::Made, site);
        let holder = Holder::of(&stack, site.function != Site::NO_FUNCTION, is_host);
        let path = if holder.line().is_some() { path(&stack) } else { Vec::new() };
        (holder, path)
    };
    if let Some(failure) = &mut device.failure {
        failure.asker = describe(Site::load(&source.failed_site)).0;
    }

    let (reserves, stacks): (Vec<_>, Vec<_>) =
        holders.iter().partition(|(holder, _)| holder.is_reserve.load(Relaxed) != 0);
    // The order of first use decides ties, so that two reports of one run are alike.
    let mut lines = HashMap::<Holder, (usize, HashMap<Vec<Location>, Vec<&Numbers>>)>::new();
    for (index, (stack, numbers)) in stacks.iter().enumerate() {
        let (holder, path) = describe(Site::load(&stack.site));
        let (_, paths) = lines.entry(holder).or_insert_with(|| (index, HashMap::new()));
        paths.entry(path).or_default().push(numbers);
    }
    let mut lines = Vec::from_iter(lines);
    lines.sort_by_key(|(_, (index, _))| *index);
    for (holder, (_, paths)) in lines {
        let sum = |(path, all): (_, Vec<_>)| (path, Numbers::sum(samples, all.iter().copied()));
        let row =
            line_row(holder, paths.into_iter().map(sum).collect(), &timeline, device.peak_time);
        device.rows.push(row);
    }

    for (reserve, reserved) in reserves {
        let code = reserve.pool.load(Relaxed);
        let parts = stacks.iter().filter(|(stack, _)| stack.pool.load(Relaxed) == code);
        let lent = Numbers::sum(samples, parts.map(|(_, numbers)| numbers));
        let name = match Pool::from_code(code) {
            Some(Pool::PyTorch) => "PyTorch",
            Some(Pool::CuPy) => "CuPy",
            _ => "lastcall",
        };
        device.rows.push(idle_row(name, reserved, &lent));
        if code != Pool::Handles.code() {
            let most_in_use = reserve.most_lent.load(Relaxed);
            device.pools.push(PoolUse {
                name,
                in_use: lent.held.bytes,
                most_in_use,
                reserved: reserved.held.bytes,
            });
        }
    }
    device
}

fn row(numbers: Numbers, holder: Holder) -> Row {
    let Numbers { held, at_peak, at_failure, history, .. } = numbers;
    let paths = Vec::new();
    Row { holder, held, at_peak, at_failure, history, growth: None, levelled_off: None, paths }
}

fn idle_row(pool: &'static str, reserved: &Numbers, lent: &Numbers) -> Row {
    let idle = |of: fn(&Numbers) -> Amount| Amount {
        bytes: of(reserved).bytes.saturating_sub(of(lent).bytes),
        blocks: 0,
    };
    let history = reserved.history.iter().zip(&lent.history);
    let numbers = Numbers {
        held: idle(|it| it.held),
        at_peak: idle(|it| it.at_peak),
        at_failure: idle(|it| it.at_failure),
        history: history.map(|(reserved, &lent)| reserved.saturating_sub(lent)).collect(),
        levels: Vec::new(),
    };
    row(numbers, Holder::Idle(pool))
}

/// A line in a helper can allocate weights for one caller, temporaries for another, and leak for a third.
/// So each path to it is judged first, and the line as a whole only if none grew.
fn line_row(
    holder: Holder,
    mut paths: Vec<(Vec<Location>, Numbers)>,
    timeline: &Timeline,
    peak_time: f64,
) -> Row {
    paths.sort_by_key(|(_, numbers)| Reverse(numbers.levels.iter().copied().max()));
    let samples = timeline.times.len();
    let whole = Numbers::sum(samples, paths.iter().map(|(_, numbers)| numbers));
    let trend = judge(&whole.levels, timeline);
    let growing: Vec<_> =
        paths.iter().filter(|(_, it)| judge(&it.levels, timeline).growth().is_some()).collect();
    let part = Numbers::sum(samples, growing.iter().map(|(_, numbers)| numbers));
    // What only passes from one path to another, as in a ring of buffers, is no growth of the line.
    let is_gained = |growth: &Growth| {
        let (from, to) = growth.second_half;
        let least_from = |start: usize| whole.levels[start..=to].iter().copied().min().unwrap_or(0);
        least_from(to) - least_from(from) >= part.levels[to].saturating_sub(part.levels[from]) / 2
    };
    let of_part = judge(&part.levels, timeline).growth().filter(is_gained);
    let of_part = of_part.map(|growth| (growth, &part, growing[0]));
    let found = of_part.or_else(|| Some((trend.growth()?, &whole, paths.first()?)));
    let growth = found.map(|(mut growth, numbers, (frames, _))| {
        // The last of the rise shares a sample with the fall, but the peak has it.
        if growth.is_freed_at_end && peak_time >= timeline.times[growth.second_half.1] {
            growth.bytes =
                growth.bytes.saturating_add(numbers.at_peak.bytes.saturating_sub(growth.level));
        }
        (growth, frames.clone())
    });
    let levelled_off = match trend {
        Trend::LevelledOff(time) if growth.is_none() => Some(time),
        _ => None,
    };
    let at_peak =
        paths.into_iter().map(|(frames, it)| Path { frames, bytes_at_peak: it.at_peak.bytes });
    let paths = at_peak.filter(|path| path.bytes_at_peak != 0).collect();
    Row { growth, levelled_off, paths, ..row(whole, holder) }
}
