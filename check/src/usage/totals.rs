//! Copies a device's numbers out of a ledger, whose process may still be changing them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::data::{Amount, Device, Ending, Failure, Reading};
use super::growth::Timeline;
use super::holder::Holder;
use crate::findings::{Resolver, Symbols};
use crate::ledger::Ledger;
use crate::ledger::memory::{self, Moment};

/// How often a device is read again because it had a new sample or a new peak meanwhile.
const MOST_TRIES: usize = 20;

/// The numbers of one stack, or the sum of several.
#[derive(Clone)]
pub struct Numbers {
    pub held: Amount,
    pub at_peak: Amount,
    pub at_failure: Amount,
    pub history: Vec<u64>,
    /// For each sample, the least that was held until the next.
    pub levels: Vec<u64>,
}

impl Numbers {
    pub fn sum<'a>(samples: usize, all: impl Iterator<Item = &'a Self> + Clone) -> Self {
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
}

/// The numbers of one device.
pub struct Totals<'a> {
    pub ledger: &'a Ledger,
    pub source: &'a memory::Device,
    /// It has no rows yet.
    pub device: Device,
    pub timeline: Timeline,
    pub holders: Vec<(&'a memory::Holder, Numbers)>,
}

impl<'a> Totals<'a> {
    pub fn all(ledger: &'a Ledger, now: u64) -> impl Iterator<Item = Self> {
        ledger.memory.devices.rows().iter().filter_map(move |source| {
            let orders = || source.samples.each_ref().map(|sample| sample.order.load(Acquire));
            let state = || (orders(), source.moments[Moment::Peak as usize].count.load(Acquire));
            let mut tries = 1..MOST_TRIES;
            loop {
                let before = state();
                let totals = Self::new(ledger, source, &before.0, now);
                if before == state() || tries.next().is_none() {
                    return totals;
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
}

fn is_alive(process: u32) -> bool {
    std::fs::read_link(format!("/proc/{process}/exe")).is_ok()
}
