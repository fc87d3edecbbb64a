//! Adds up the ledgers of a run, which may still be going on. It trusts no number in them.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::data::{Amount, Device, Ending, Failure, Path, PoolUse, Reading, Row};
use super::growth::{Growth, Timeline, Trend, judge};
use super::holder::{Holder, path};
use crate::findings::{Location, Resolver, Role, Symbols};
use crate::ledger::memory::{self, Moment};
use crate::ledger::{Ledger, Mapping, Pool, Site};

/// How often a device is read again because a sample was closed meanwhile.
const MOST_TRIES: usize = 20;

/// The devices of all processes, and a sentence for each process that could not count everything.
/// `now` is on the ledgers' clock.
pub fn devices(
    folder: &std::path::Path,
    now: u64,
    symbols: &mut Symbols,
) -> io::Result<(Vec<Device>, Vec<String>)> {
    let ledgers = Mapping::open_all(folder)?.collect::<io::Result<Vec<_>>>()?;
    // Names take a while to find, so all the numbers are copied first.
    let totals: Vec<_> = ledgers.iter().flat_map(|ledger| Totals::all(ledger, now)).collect();
    let mut devices: Vec<_> = totals.into_iter().map(|totals| totals.resolve(symbols)).collect();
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

/// The numbers of one stack, or the sum of several.
#[derive(Clone)]
struct Numbers {
    held: Amount,
    at_peak: Amount,
    at_failure: Amount,
    history: Vec<u64>,
    /// For each sample, the least that was held until the next.
    levels: Vec<u64>,
}

impl Numbers {
    fn sum<'a>(samples: usize, all: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let series = |of: fn(&Self) -> &Vec<u64>| {
            let at = |index| all.clone().map(|it| of(it)[index]).fold(0, u64::saturating_add);
            (0..samples).map(at).collect()
        };
        Self {
            held: all.clone().map(|it| it.held).sum(),
            at_peak: all.clone().map(|it| it.at_peak).sum(),
            at_failure: all.clone().map(|it| it.at_failure).sum(),
            history: series(|it| &it.history),
            levels: series(|it| &it.levels),
        }
    }

    fn is_empty(&self) -> bool {
        let amounts = [self.held, self.at_peak, self.at_failure].map(|it| it.bytes);
        amounts.iter().chain(&self.history).all(|&bytes| bytes == 0)
    }

    fn into_row(self, holder: Holder) -> Row {
        let Self { held, at_peak, at_failure, history, .. } = self;
        let paths = Vec::new();
        Row { holder, held, at_peak, at_failure, history, growth: None, levelled_off: None, paths }
    }
}

/// The numbers of one device.
struct Totals<'a> {
    ledger: &'a Ledger,
    source: &'a memory::Device,
    /// It has no rows yet.
    device: Device,
    timeline: Timeline,
    holders: Vec<(&'a memory::Holder, Numbers)>,
}

impl<'a> Totals<'a> {
    fn all(ledger: &'a Ledger, now: u64) -> impl Iterator<Item = Self> {
        ledger.memory.devices.rows().iter().filter_map(move |source| {
            let orders = || source.samples.each_ref().map(|sample| sample.order.load(Acquire));
            let mut tries = 1..MOST_TRIES;
            loop {
                let before = orders();
                let copy = Self::new(ledger, source, &before, now);
                if before == orders() || tries.next().is_none() {
                    return copy;
                }
            }
        })
    }

    fn new(
        ledger: &'a Ledger,
        source: &'a memory::Device,
        orders: &[u64],
        now: u64,
    ) -> Option<Self> {
        let mut places: Vec<_> = (0..orders.len()).filter(|&place| orders[place] != 0).collect();
        places.sort_by_key(|&place| orders[place]);
        let (_, closed) = places.split_last()?;
        let started = ledger.memory.started.load(Relaxed);
        let since_start = |time: u64| time.saturating_sub(started) as f64 / 1e9;
        let seconds = |time: &AtomicU64| since_start(time.load(Relaxed));
        let occurrence = |moment| &source.moments[moment as usize];
        let has_come = |moment| occurrence(moment).count.load(Relaxed) != 0;
        let process = Resolver { ledger, symbols: &mut Symbols::default() }.process();
        let ending = match ledger.memory.ended.load(Relaxed) {
            0 if is_alive(process.id) => Ending::Running,
            0 => Ending::Killed,
            _ => Ending::Teardown,
        };
        let has_ended = ending == Ending::Teardown;

        let numbers = |holder: &memory::Holder| {
            let load = |it: &memory::Amount| Amount {
                bytes: it.bytes.load(Relaxed),
                blocks: it.blocks.load(Relaxed),
            };
            let at = |moment| has_come(moment).then(|| load(holder.at(moment, source)));
            let held =
                if has_ended { at(Moment::End).unwrap_or_default() } else { load(&holder.now) };
            let history = ledger.memory.histories.get(ledger.memory.holders.number_of(holder))?;
            let past = closed.iter().map(|&place| &history[place]);
            let leasts = past.clone().map(|it| &it.least).chain([&holder.least]);
            Some(Numbers {
                held,
                at_peak: at(Moment::Peak).unwrap_or_default(),
                at_failure: at(Moment::Failure).unwrap_or_default(),
                history: past.map(|it| it.bytes.load(Relaxed)).chain([held.bytes]).collect(),
                levels: leasts.skip(1).map(|it| it.load(Relaxed)).chain([held.bytes]).collect(),
            })
        };
        let number = ledger.memory.devices.number_of(source);
        let holders =
            ledger.memory.holders.rows().iter().filter(|it| it.device.load(Acquire) == number);
        let holders = holders.filter_map(|holder| Some((holder, numbers(holder)?)));
        let holders =
            holders.filter(|(it, numbers)| it.is_reserve.load(Relaxed) != 0 || !numbers.is_empty());
        let holders = holders.collect();

        let samples = || places.iter().map(|&place| &source.samples[place]);
        let times: Vec<_> = samples().map(|sample| seconds(&sample.time)).collect();
        let end = if has_ended { seconds(&ledger.memory.ended) } else { since_start(now) };
        let end = times.iter().copied().fold(end, f64::max);
        let reading = &source.reading;
        let device = Device {
            process,
            api: ledger.text(&source.api).unwrap_or_default(),
            number: (source.is_host.load(Relaxed) == 0).then(|| source.number.load(Relaxed)),
            name: ledger.text(&source.name),
            ending,
            end,
            peak_time: seconds(&occurrence(Moment::Peak).time),
            most_taken: source.most_taken.load(Relaxed),
            failure: has_come(Moment::Failure).then(|| Failure {
                time: seconds(&occurrence(Moment::Failure).time),
                bytes: source.failed_bytes.load(Relaxed),
                asker: Holder::OtherStacks,
                count: occurrence(Moment::Failure).count.load(Relaxed),
            }),
            reading: (reading.time.load(Relaxed) != 0).then(|| Reading {
                time: seconds(&reading.time),
                used: reading.used.load(Relaxed),
                capacity: reading.capacity.load(Relaxed),
                idle: reading.idle.load(Relaxed),
                counted: reading.taken.load(Relaxed),
            }),
            pools: Vec::new(),
            samples: times.iter().copied().zip(samples().map(|it| it.most.load(Relaxed))).collect(),
            rows: Vec::new(),
        };
        let timeline = Timeline {
            times,
            allocations: samples().map(|sample| sample.allocations.load(Relaxed)).collect(),
            releases: samples().map(|sample| sample.releases.load(Relaxed)).collect(),
            last_allocation: seconds(&source.last_allocation),
            end,
            has_ended,
        };
        Some(Self { ledger, source, device, timeline, holders })
    }

    fn resolve(self, symbols: &mut Symbols) -> Device {
        let Self { ledger, source, mut device, timeline, holders } = self;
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
    numbers.into_row(Holder::Idle(pool))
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
    Row { growth, levelled_off, paths, ..whole.into_row(holder) }
}

fn is_alive(process: u32) -> bool {
    std::fs::read_link(format!("/proc/{process}/exe")).is_ok()
}
