//! A map from timelines' numbers to values that only rise. It takes no lock.
//!
//! It is a trie over the digits of the number. A number takes the first free slot on its path and
//! keeps it for good, so the usual map of one entry needs no allocation, and a map of `n` entries
//! is about log `n` deep. No entry is ever removed or lowered, so no race can lose a use.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::sync::{AtomicBool, AtomicU64, AtomicUsize, OnceBox};

const BASE: usize = 4;

/// The value of a number that is not in the map is 0.
#[derive(Default)]
pub(super) struct Serials {
    /// The number that has this slot, plus one.
    key: AtomicUsize,
    value: AtomicU64,
    branches: OnceBox<Branches>,
}

#[derive(Default)]
struct Branches {
    /// A value in here was raised since the last [`Serials::age`].
    has_recent: AtomicBool,
    slots: [Padded; BASE],
}

/// Threads that share an object each write their own timeline's slot.
#[derive(Default)]
#[repr(align(64))]
struct Padded(Serials);

impl Serials {
    /// Acquire: whoever sees a value sees what was enqueued before it was raised.
    #[inline]
    pub(super) fn get(&self, number: usize) -> u64 {
        let mut slot = self;
        let mut digits = number;
        while slot.key.load(Relaxed) != number + 1 {
            let Some(branches) = slot.branches.get() else { return 0 };
            slot = &branches.slots[digits % BASE].0;
            digits /= BASE;
        }
        slot.value.load(Acquire)
    }

    #[inline]
    pub(super) fn raise(&self, number: usize, value: u64) {
        let slot = if self.key.load(Relaxed) == number + 1 { self } else { self.claim(number) };
        if slot.value.load(Relaxed) < value {
            slot.value.fetch_max(value, Release);
        }
    }

    #[inline(never)]
    fn claim(&self, number: usize) -> &Self {
        let mut slot = self;
        let mut digits = number;
        loop {
            let key = match slot.key.load(Acquire) {
                0 => slot.key.compare_exchange(0, number + 1, AcqRel, Acquire).err(),
                key => Some(key),
            };
            if key.is_none_or(|key| key == number + 1) {
                return slot;
            }
            let branches = slot.branches.get_or_init(Box::default);
            if !branches.has_recent.load(Relaxed) {
                branches.has_recent.store(true, Relaxed);
            }
            slot = &branches.slots[digits % BASE].0;
            digits /= BASE;
        }
    }

    /// Whether no other number was ever raised.
    #[inline]
    pub(super) fn has_only(&self, number: usize) -> bool {
        let key = self.key.load(Relaxed);
        (key == number + 1 || key == 0) && self.branches.get().is_none()
    }

    /// Visits each entry, until that fails.
    pub(super) fn visit<E>(
        &self,
        visit: &mut impl FnMut(usize, u64) -> Result<(), E>,
    ) -> Result<(), E> {
        self.walk(false, visit)
    }

    /// Visits at least the entries that were raised since the last [`Self::age`], and few others.
    pub(super) fn visit_recent<E>(
        &self,
        visit: &mut impl FnMut(usize, u64) -> Result<(), E>,
    ) -> Result<(), E> {
        self.walk(true, visit)
    }

    fn walk<E>(
        &self,
        only_recent: bool,
        visit: &mut impl FnMut(usize, u64) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some(number) = self.key.load(Relaxed).checked_sub(1) else { return Ok(()) };
        visit(number, self.value.load(Acquire))?;
        match self.branches.get() {
            Some(branches) if !only_recent || branches.has_recent.load(Relaxed) => {
                branches.slots.iter().try_for_each(|slot| slot.0.walk(only_recent, visit))
            }
            _ => Ok(()),
        }
    }

    /// A raise that runs at the same time may or may not count as recent afterwards.
    #[inline]
    pub(super) fn age(&self) {
        if let Some(branches) = self.branches.get() {
            branches.age();
        }
    }
}

impl Branches {
    fn age(&self) {
        if self.has_recent.load(Relaxed) {
            self.has_recent.store(false, Relaxed);
            self.slots.iter().for_each(|slot| slot.0.age());
        }
    }
}
