//! The totals of one device, and their history.
//!
//! A sample is closed once it covers a fair share of the run so far, by the clock or by the number of
//! allocations. When all samples are used, the two neighbours that cover least become one. So the
//! history always spans the whole run, and a burst of work is seen as closely as a long wait.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::clock::Clock;
use crate::ledger::Pool;
use crate::ledger::memory::{Device, History, Holder, Memory, Moment, SAMPLES, Sample, now};
use crate::probe::model::memory::Place;

const SECOND: u64 = 1_000_000_000;

/// A number of bytes that count for a holder.
pub struct Charge {
    /// The place of the holder's account in the books.
    pub account: usize,
    pub holder: &'static Holder,
    pub bytes: u64,
}

pub struct Account {
    pub place: Place,
    /// The number of `device` in the ledger.
    pub row: u32,
    pub device: &'static Device,
    memory: &'static Memory,
    clock: Clock,
    holders: Vec<(&'static Holder, &'static History)>,
    /// By the pool's code.
    pools: [Lent; Pool::COUNT],
    in_use: u64,
    peak: u64,
    pub taken: u64,
    allocations: u64,
    releases: u64,
    /// The places of the samples in the ledger, oldest first. The last is open.
    samples: Vec<usize>,
    /// The open sample is closed at this time, or after this allocation.
    closing: (u64, u64),
    /// The driver is next asked at this time, or when more than this is taken.
    next_reading: (u64, u64),
}

#[derive(Clone, Copy, Default)]
struct Lent {
    bytes: u64,
    reserve: Option<&'static Holder>,
}

impl Account {
    pub fn new(place: Place, row: u32, device: &'static Device, memory: &'static Memory) -> Self {
        let time = now();
        device.first_allocation.store(time, Relaxed);
        device.samples[0].time.store(time, Relaxed);
        device.samples[0].order.store(1, Relaxed);
        Self {
            place,
            row,
            device,
            memory,
            clock: Clock::default(),
            holders: Vec::new(),
            pools: [Lent::default(); _],
            in_use: 0,
            peak: 0,
            taken: 0,
            allocations: 0,
            releases: 0,
            samples: vec![0],
            closing: (u64::MAX, 1),
            next_reading: (0, 0),
        }
    }

    pub fn adopt(&mut self, holder: &'static Holder, history: &'static History) {
        self.holders.push((holder, history));
        if holder.is_reserve.load(Relaxed) != 0 {
            self.pool_of(holder).reserve = Some(holder);
        }
    }

    fn pool_of(&mut self, holder: &Holder) -> &mut Lent {
        &mut self.pools[holder.pool.load(Relaxed) as usize % Pool::COUNT]
    }

    pub fn add(&mut self, charge: &Charge) {
        self.change(charge, 1);
    }

    pub fn remove(&mut self, charge: &Charge) {
        self.change(charge, -1);
    }

    #[inline]
    fn change(&mut self, charge: &Charge, sign: i64) {
        let time = self.clock.time_of_change();
        let is_running = self.memory.ended.load(Relaxed) == 0;
        if is_running && (time >= self.closing.0 || self.allocations >= self.closing.1) {
            self.close_sample(time);
        }

        let Charge { holder, bytes, .. } = *charge;
        let apply = |total: u64| total.wrapping_add(bytes.wrapping_mul(sign as u64));
        holder.copy_for_moments(self.device);
        let held = apply(holder.now.bytes.load(Relaxed));
        holder.now.bytes.store(held, Relaxed);
        holder.now.blocks.store(holder.now.blocks.load(Relaxed).wrapping_add_signed(sign), Relaxed);

        let is_reserve = holder.is_reserve.load(Relaxed) != 0;
        if is_reserve || holder.pool.load(Relaxed) == Pool::Driver.code() {
            self.taken = apply(self.taken);
            raise(&self.device.most_taken, self.taken);
        } else {
            let pool = self.pool_of(holder);
            pool.bytes = apply(pool.bytes);
            pool.reserve.inspect(|reserve| raise(&reserve.most_lent, pool.bytes));
        }
        if !is_reserve {
            self.in_use = apply(self.in_use);
        }
        if self.in_use > self.peak {
            self.peak = self.in_use;
            self.device.mark(Moment::Peak, time);
        }

        if is_running {
            if sign > 0 && !is_reserve {
                self.allocations += 1;
                self.device.last_allocation.store(time, Relaxed);
            }
            self.releases += u64::from(sign < 0 && !is_reserve);
            holder.least.store(holder.least.load(Relaxed).min(held), Relaxed);
            self.update(&self.device.samples[self.samples[self.samples.len() - 1]], time);
        }
    }

    #[inline]
    fn update(&self, sample: &Sample, time: u64) {
        sample.time.store(time, Relaxed);
        sample.allocations.store(self.allocations, Relaxed);
        sample.releases.store(self.releases, Relaxed);
        raise(&sample.most, self.in_use);
    }

    #[cold]
    fn close_sample(&mut self, time: u64) {
        let closed = self.samples[self.samples.len() - 1];
        for (holder, history) in &self.holders {
            let bytes = holder.now.bytes.load(Relaxed);
            history[closed].bytes.store(bytes, Relaxed);
            history[closed].least.store(holder.least.load(Relaxed), Relaxed);
            holder.least.store(bytes, Relaxed);
        }
        let elapsed = time.saturating_sub(self.device.first_allocation.load(Relaxed));
        let open =
            if self.samples.len() < SAMPLES { self.samples.len() } else { self.merge(elapsed) };
        self.samples.push(open);
        let order = self.device.samples[closed].order.load(Relaxed) + 1;
        let sample = &self.device.samples[open];
        sample.most.store(0, Relaxed);
        self.update(sample, time);
        sample.order.store(order, Release);
        let share = |whole: u64| whole / SAMPLES as u64 + 1;
        self.closing = (time + share(elapsed), self.allocations + share(self.allocations));
    }

    /// Makes two neighbours one, and gives the place that this frees. No step leaves a false history.
    fn merge(&mut self, elapsed: u64) -> usize {
        let samples = &self.device.samples;
        let span = |index: usize| {
            let [before, last] = [index - 1, index + 1].map(|at| &samples[self.samples[at]]);
            let time = last.time.load(Relaxed).saturating_sub(before.time.load(Relaxed));
            let count =
                last.allocations.load(Relaxed).saturating_sub(before.allocations.load(Relaxed));
            time as f64 / elapsed.max(1) as f64 + count as f64 / self.allocations.max(1) as f64
        };
        let index = (1..SAMPLES - 1).min_by(|&a, &b| span(a).total_cmp(&span(b))).unwrap_or(1);
        let freed = self.samples.remove(index);
        let kept = self.samples[index];
        for (_, history) in &self.holders {
            let least = history[freed].least.load(Relaxed).min(history[kept].least.load(Relaxed));
            history[kept].least.store(least, Relaxed);
        }
        raise(&samples[kept].most, samples[freed].most.load(Relaxed));
        samples[freed].order.store(0, Release);
        freed
    }

    /// Whether it is time to ask the driver how much is in use, which takes as long as many allocations.
    #[inline]
    pub fn take_turn_to_read(&mut self) -> bool {
        let time = self.device.last_allocation.load(Relaxed);
        let is_due = time >= self.next_reading.0 || self.taken > self.next_reading.1;
        if is_due {
            let most = self.next_reading.1.max(self.taken + self.taken / 64);
            self.next_reading = (time + SECOND, most);
        }
        is_due
    }
}

/// Only the holder of the books' lock writes, so this needs no atomic exchange.
#[inline]
fn raise(most: &AtomicU64, value: u64) {
    most.store(most.load(Relaxed).max(value), Relaxed);
}
