//! Knows whose each live block of memory is, and keeps the ledger's totals in step.
//!
//! Memory is counted at two levels. What the driver hands out is *taken*. If a pool such as PyTorch's
//! takes it, it is that pool's *reserve*, and the parts that the pool lends count for the lines that
//! asked for them. What is *in use*, and so the peak, leaves out the reserves and has those parts.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Weak};

use super::account::{Account, Charge};
use crate::ledger::memory::{Holder, MOST_STACKS, Memory};
use crate::ledger::{Pool, Site};
use crate::probe::model::memory::Place;
use crate::probe::model::objects::Key;
use crate::probe::record::{QuickMap, Recorder};

/// Whom a block counts for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    Stack(Pool, Site),
    /// Any stack that came after the limit.
    OtherStacks(Pool),
    Reserve(Pool),
}

/// An object of a driver's that has memory, or that keeps another's alive.
#[derive(Clone)]
struct Block {
    charge: Arc<Charge>,
    references: u32,
    context: usize,
}

pub struct Books {
    recorder: &'static Recorder,
    accounts: Vec<Account>,
    /// By the place in `accounts`.
    holders: QuickMap<(usize, Owner), &'static Holder>,
    stacks: usize,
    blocks: BTreeMap<Key, Block>,
    /// What the pools have lent, by address.
    parts: QuickMap<(u32, usize), Charge>,
}

impl Books {
    pub fn new(recorder: &'static Recorder) -> Self {
        Self {
            recorder,
            accounts: Vec::new(),
            holders: QuickMap::default(),
            stacks: 0,
            blocks: BTreeMap::new(),
            parts: QuickMap::default(),
        }
    }

    /// The place of an account in the list, unless the ledger has no room for it.
    fn find(&mut self, place: Place) -> Option<usize> {
        if let Some(index) = self.accounts.iter().position(|it| it.place == place) {
            return Some(index);
        }
        let ledger = self.recorder.ledger;
        let (number, device) = ledger.add(&ledger.memory.devices)?;
        let siblings = self.accounts.iter().filter(|it| it.place.api == place.api);
        let siblings = siblings.filter(|it| it.place.device.is_some());
        device.number.store(siblings.count() as u32, Relaxed);
        device.is_host.store(place.device.is_none().into(), Relaxed);
        device.api.store(self.recorder.texts.row(place.api.name.bytes()), Relaxed);
        self.accounts.push(Account::new(place, number, device, &ledger.memory));
        Some(self.accounts.len() - 1)
    }

    pub fn account(&mut self, place: Place) -> Option<&mut Account> {
        self.find(place).map(|index| &mut self.accounts[index])
    }

    fn holder(&mut self, account: usize, owner: Owner) -> Option<&'static Holder> {
        if let Some(holder) = self.holders.get(&(account, owner)) {
            return Some(holder);
        }
        let (pool, site) = match owner {
            Owner::Stack(pool, _) if self.stacks == MOST_STACKS => {
                return self.holder(account, Owner::OtherStacks(pool));
            }
            Owner::Stack(pool, site) => (pool, Some(site)),
            Owner::OtherStacks(pool) | Owner::Reserve(pool) => (pool, None),
        };
        let ledger = self.recorder.ledger;
        let Memory { holders, histories, .. } = &ledger.memory;
        // A history may be left from a holder that found no room.
        let spare = histories.rows().get(holders.rows().len());
        let history = spare.or_else(|| Some(ledger.add(histories)?.1))?;
        let (_, holder) = ledger.add(holders)?;
        self.stacks += usize::from(site.is_some());
        Site::store(site, &holder.site);
        holder.pool.store(pool.code(), Relaxed);
        holder.is_reserve.store((owner == Owner::Reserve(pool)).into(), Relaxed);
        holder.device.store(self.accounts[account].row, Release);
        self.accounts[account].adopt(holder, history);
        self.holders.insert((account, owner), holder);
        Some(holder)
    }

    fn charge(&mut self, place: Place, owner: Owner, bytes: usize) -> Option<Charge> {
        let account = self.find(place)?;
        let charge = Charge { account, holder: self.holder(account, owner)?, bytes: bytes as u64 };
        self.accounts[account].add(&charge);
        Some(charge)
    }

    fn refund(&mut self, charge: &Charge) {
        self.accounts[charge.account].remove(charge);
    }

    pub fn allocate(&mut self, key: Key, place: Place, owner: Owner, bytes: usize, context: usize) {
        // The last object with this handle was freed unseen.
        self.forget(key);
        if let Some(charge) = self.charge(place, owner, bytes) {
            self.blocks.insert(key, Block { charge: Arc::new(charge), references: 1, context });
        }
    }

    pub fn share(&mut self, new: Key, whole: Key) {
        self.forget(new);
        if let Some(whole) = self.blocks.get(&whole) {
            self.blocks.insert(new, Block { references: 1, ..whole.clone() });
        }
    }

    pub fn retain(&mut self, key: Key) {
        if let Some(block) = self.blocks.get_mut(&key) {
            block.references = block.references.saturating_add(1);
        }
    }

    /// Returns what [`Self::restore`] needs to undo it.
    pub fn release(&mut self, key: Key) -> Option<Released> {
        let Entry::Occupied(mut entry) = self.blocks.entry(key) else { return None };
        if entry.get().references > 1 {
            entry.get_mut().references -= 1;
            return Some(Released::Reference(key));
        }
        let Block { charge, context, .. } = entry.remove();
        let shared = Arc::downgrade(&charge);
        let Some(charge) = Arc::into_inner(charge) else {
            return Some(Released::Share(key, shared, context));
        };
        self.refund(&charge);
        let pool = charge.holder.pool.load(Relaxed);
        let has_parts = charge.holder.is_reserve.load(Relaxed) != 0 && pool != Pool::Handles.code();
        if has_parts && key.0.is_address {
            // A pool that is dropped whole, or goes with its context, says nothing of its parts.
            let is_inside = |&(of, at): &_, _: &mut _| {
                of == pool && usize::wrapping_sub(at, key.1) < charge.bytes as usize
            };
            for (_, part) in self.parts.extract_if(is_inside) {
                self.accounts[part.account].remove(&part);
            }
        }
        Some(Released::Memory(key, charge, context))
    }

    pub fn restore(&mut self, released: Released) {
        let (key, charge, context) = match released {
            Released::Reference(key) => return self.retain(key),
            Released::Share(key, charge, context) => (key, charge.upgrade(), context),
            Released::Memory(key, charge, context) => {
                self.accounts[charge.account].add(&charge);
                (key, Some(Arc::new(charge)), context)
            }
        };
        self.blocks.extend(charge.map(|charge| (key, Block { charge, references: 1, context })));
    }

    fn forget(&mut self, key: Key) {
        if let Some(block) = self.blocks.get_mut(&key) {
            block.references = 1;
            self.release(key);
        }
    }

    pub fn has(&self, key: Key) -> bool {
        self.blocks.contains_key(&key)
    }

    pub fn keys_in(&self, range: Range<Key>) -> Vec<Key> {
        self.blocks.range(range).map(|(&key, _)| key).collect()
    }

    pub fn keys_of(&self, context: usize) -> Vec<Key> {
        let blocks =
            self.blocks.iter().filter(|(_, block)| block.context == context && context != 0);
        blocks.map(|(&key, _)| key).collect()
    }

    /// Has a whole block count for another owner.
    pub fn transfer(&mut self, key: Key, owner: Owner) {
        let Some(block) = self.blocks.get(&key) else { return };
        let Charge { account, bytes, .. } = *block.charge;
        self.allocate(key, self.accounts[account].place, owner, bytes as usize, block.context);
    }

    pub fn lend(&mut self, pool: Pool, address: usize, place: Place, site: Site, bytes: usize) {
        let Some(charge) = self.charge(place, Owner::Stack(pool, site), bytes) else { return };
        if let Some(unreturned) = self.parts.insert((pool.code(), address), charge) {
            self.refund(&unreturned);
        }
    }

    pub fn take_back(&mut self, pool: Pool, address: usize) {
        if let Some(part) = self.parts.remove(&(pool.code(), address)) {
            self.refund(&part);
        }
    }
}

/// A release that the driver may yet refuse.
pub enum Released {
    Reference(Key),
    /// Of an object whose memory another keeps, with its context.
    Share(Key, Weak<Charge>, usize),
    Memory(Key, Charge, usize),
}
