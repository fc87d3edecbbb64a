//! What the gate knows of one resource: its name, and whom it admits.

use crate::exec::sync::atomic::{AtomicU8, Ordering};

/// Names a latch in one word: 23 bits for its gate, and 40 for its number, which is 0 for the
/// gate's own latch.
///
/// Both parts wrap. Two latches that share a tag hold each other up, and nothing worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Tag(pub(super) u64);

impl Tag {
    const NUMBER_BITS: u32 = 40;
    const NUMBER: u64 = (1 << Self::NUMBER_BITS) - 1;
    const GATES: u64 = (1 << 23) - 1;

    pub(crate) fn of_gate(serial: u64) -> Self {
        Self((serial % Self::GATES + 1) << Self::NUMBER_BITS)
    }

    /// The tag of this gate's latch with the given serial, counted from 0.
    #[inline]
    pub(crate) fn of_latch(self, serial: u64) -> Self {
        let number = if serial < Self::NUMBER { serial } else { serial % Self::NUMBER };
        Self(self.root().0 | (number + 1))
    }

    /// The tag of the gate's own latch.
    #[inline]
    pub(crate) fn root(self) -> Self {
        Self(self.0 & !Self::NUMBER)
    }

    pub(crate) fn gate(self) -> u32 {
        (self.0 >> Self::NUMBER_BITS) as u32
    }

    #[inline]
    pub(crate) fn number(self) -> u64 {
        self.0 & Self::NUMBER
    }
}

/// Whom a latch admits. It only ever moves down this list, so each has the bits of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    /// Everybody.
    Open = 0b00,
    /// Threads that already hold a pass from the same gate.
    Closing = 0b01,
    /// Nobody.
    Sealed = 0b11,
}

/// The part of a gate that belongs to one resource.
pub(crate) struct Latch {
    tag: Tag,
    phase: AtomicU8,
}

impl Latch {
    #[inline]
    pub(crate) fn new(tag: Tag, phase: Phase) -> Self {
        Self { tag, phase: AtomicU8::new(phase as u8) }
    }

    #[inline]
    pub(crate) fn tag(&self) -> Tag {
        self.tag
    }

    #[inline]
    pub(crate) fn phase(&self) -> Phase {
        match self.phase.load(Ordering::Relaxed) {
            0b00 => Phase::Open,
            0b01 => Phase::Closing,
            _ => Phase::Sealed,
        }
    }

    /// Whether both latches are open. It is one test, for the path that every pass takes.
    #[inline(always)]
    pub(super) fn is_open_with(&self, other: &Self) -> bool {
        self.phase.load(Ordering::Relaxed) | other.phase.load(Ordering::Relaxed) == 0
    }

    /// Turns away the threads that hold no pass yet.
    pub(crate) fn begin_closing(&self) {
        self.phase.fetch_or(Phase::Closing as u8, Ordering::Relaxed);
    }

    /// Turns everybody away. Other layers seal through [`Sealed`](super::Sealed).
    pub(super) fn seal(&self) {
        self.phase.fetch_or(Phase::Sealed as u8, Ordering::Relaxed);
    }
}
