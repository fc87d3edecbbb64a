//! What is reported. Sizes are in bytes, and times in seconds from the start of their process.

use std::cmp::Reverse;
use std::iter::Sum;

use super::growth::Growth;
use super::holder::Holder;
use crate::findings::{Location, Outcome, Process};

pub struct Usage {
    /// Each device of each process, with the highest peak first and pinned host memory last.
    pub devices: Vec<Device>,
    /// `None` while the program runs.
    pub outcome: Option<Outcome>,
    /// A sentence for each process whose memory is not counted, or not all of it.
    pub unseen: Vec<String>,
}

/// What one process had of one device.
pub struct Device {
    pub process: Process,
    pub api: String,
    /// `None` for pinned host memory.
    pub number: Option<u32>,
    pub name: Option<String>,
    pub ending: Ending,
    /// The time that the rows' `held` is of.
    pub end: f64,
    pub peak_time: f64,
    /// The most that was ever taken from the driver, with the idle parts of pools.
    pub most_taken: u64,
    pub failure: Option<Failure>,
    pub reading: Option<Reading>,
    pub pools: Vec<PoolUse>,
    /// The time of each sample, and the most that was in use since the one before.
    pub samples: Vec<(f64, u64)>,
    pub rows: Vec<Row>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Running,
    /// It called `exit`, or its Python began to shut down.
    Teardown,
    Killed,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Amount {
    pub bytes: u64,
    pub blocks: u64,
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), |sum, it| Self {
            bytes: sum.bytes.saturating_add(it.bytes),
            blocks: sum.blocks.saturating_add(it.blocks),
        })
    }
}

pub struct Row {
    pub holder: Holder,
    pub held: Amount,
    pub at_peak: Amount,
    pub at_failure: Amount,
    /// What it held at each of the device's samples.
    pub history: Vec<u64>,
    /// With the frames that led to most of it, innermost first.
    pub growth: Option<(Growth, Vec<Location>)>,
    /// When it stopped, if it rose steadily for a while.
    pub levelled_off: Option<f64>,
    pub paths: Vec<Path>,
}

/// One way in which a row's line was reached.
pub struct Path {
    /// Innermost first, without the frames of runtimes.
    pub frames: Vec<Location>,
    pub bytes_at_peak: u64,
}

/// The last request that found no room.
pub struct Failure {
    pub time: f64,
    /// Zero if it is not known.
    pub bytes: u64,
    pub asker: Holder,
    /// How many have failed.
    pub count: u64,
}

/// What the driver last said of the whole device.
pub struct Reading {
    pub time: f64,
    pub used: u64,
    pub capacity: u64,
    /// In the driver's own pool for stream-ordered memory.
    pub idle: u64,
    /// What the rows added up to then.
    pub counted: u64,
}

/// A framework's pool, by the figures that the framework keeps too.
pub struct PoolUse {
    pub name: &'static str,
    pub in_use: u64,
    pub most_in_use: u64,
    pub reserved: u64,
}

impl Device {
    /// The rows that have any of some amount, with the largest first.
    pub fn largest(&self, amount: fn(&Row) -> Amount) -> Vec<&Row> {
        let mut rows: Vec<_> = self.rows.iter().filter(|row| amount(row).bytes != 0).collect();
        rows.sort_by_key(|row| (row.is_idle(), Reverse(amount(row).bytes)));
        rows
    }

    pub fn in_use(&self, amount: fn(&Row) -> Amount) -> u64 {
        self.rows.iter().filter(|row| !row.is_idle()).map(amount).sum::<Amount>().bytes
    }

    pub fn idle(&self, amount: fn(&Row) -> Amount) -> u64 {
        self.rows.iter().filter(|row| row.is_idle()).map(amount).sum::<Amount>().bytes
    }
}

impl Row {
    pub fn is_idle(&self) -> bool {
        matches!(self.holder, Holder::Idle(_))
    }
}

impl Usage {
    /// The rows that grew, with the most growth first.
    pub fn growing(&self) -> Vec<(&Device, &Row, Growth)> {
        let rows = self.devices.iter().flat_map(|it| it.rows.iter().map(move |row| (it, row)));
        let growing = rows.filter_map(|(device, row)| Some((device, row, row.growth.as_ref()?.0)));
        let mut growing: Vec<_> = growing.collect();
        growing.sort_by_key(|(_, _, growth)| Reverse(growth.bytes));
        growing
    }

    /// By how much all rows grew together.
    pub fn growth(&self) -> u64 {
        self.growing().iter().fold(0, |sum, (_, _, growth)| growth.bytes.saturating_add(sum))
    }

    pub fn has_failed(&self) -> bool {
        self.outcome.as_ref().is_some_and(|it| it.failure().is_some() && it.interrupted.is_none())
    }
}
