//! The objects that the program holds, and a bounded number of those that it has released.
//!
//! A handle that is not listed is passed on unjudged: it may come from a call that is not tracked.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::kind::Kind;
use crate::ledger::{Fault, Site, Tally};
use crate::probe::record::{Recorder, Subject};

/// How many released objects of each kind are remembered.
const MOST_DEAD: usize = 4096;

pub type Key = (&'static Kind, usize);

/// What `check` knows of the current call, for the code that follows its objects.
#[derive(Clone, Copy)]
pub struct Witness {
    pub recorder: &'static Recorder,
    pub site: Site,
    pub thread: u32,
    /// Whether the driver is fit for calls of the probe's own.
    pub is_timely: bool,
}

impl Witness {
    pub fn note(self) -> Option<Site> {
        self.is_timely.then_some(self.site)
    }
}

/// An object that a call has made.
pub struct Made {
    pub kind: &'static Kind,
    pub handle: usize,
    pub bytes: usize,
    /// The object whose end is this one's too. In OpenCL there is none: a child keeps its parent alive.
    pub parent: Option<Key>,
    /// What it was made from, if it has no parent.
    pub source: Option<Key>,
}

/// A call names this dead object.
pub struct Dead {
    pub fault: Fault,
    pub object: Arc<Life>,
}

impl Dead {
    pub fn new(fault: Fault, object: Arc<Life>) -> Self {
        let is_orphan = object.end.get().is_some_and(|end| end.with_parent);
        Self { fault: if is_orphan { Fault::Orphaned } else { fault }, object }
    }
}

/// One object, from its making to its end. A later one at the same address has a life of its own.
pub struct Life {
    api: &'static str,
    pub kind: &'static Kind,
    pub handle: usize,
    bytes: usize,
    made: Site,
    end: OnceLock<End>,
}

#[derive(Clone, Copy)]
struct End {
    site: Site,
    with_parent: bool,
}

impl Life {
    pub fn subject(&self) -> Subject {
        Subject {
            api: self.api,
            noun: self.kind.noun,
            handle: self.handle,
            bytes: self.bytes,
            made: Some(self.made),
            released: self.end.get().map(|end| end.site),
        }
    }

    pub fn set_released(&self, site: Site) {
        self.end.get_or_init(|| End { site, with_parent: false });
    }

    pub fn is_dead(&self) -> bool {
        self.end.get().is_some()
    }

    fn contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.handle) < self.bytes.max(1)
    }
}

pub struct Object {
    pub life: Arc<Life>,
    pub references: u32,
    /// The row that counts this object as a leak, until it is released.
    leak: Option<&'static Tally>,
    pub parent: Option<Key>,
    /// A kernel's arguments that are objects, by index.
    pub arguments: BTreeMap<u32, Arc<Life>>,
    /// How many times it is mapped. To release it then is a fault.
    pub mappings: u32,
    /// The indices of a kernel's parameters that could be addresses, where the driver tells.
    pub wide_parameters: Option<Arc<[usize]>>,
}

impl Object {
    fn count_as_leak(&self, tally: &Tally, sign: i64) {
        tally.count.fetch_add(sign as u64, Relaxed);
        tally.bytes.fetch_add((self.life.bytes as u64).wrapping_mul(sign as u64), Relaxed);
        tally.handle.fetch_xor(self.life.handle as u64, Relaxed);
    }

    fn clear_leak(&mut self) {
        if let Some(tally) = self.leak.take() {
            self.count_as_leak(tally, -1);
        }
    }
}

/// Those of one API.
pub struct Objects {
    api: &'static str,
    all: BTreeMap<Key, Object>,
    /// The live objects that have a parent, by that parent.
    children: BTreeMap<Key, BTreeSet<Key>>,
    /// By kind, oldest first.
    dead: BTreeMap<&'static Kind, VecDeque<Arc<Life>>>,
}

impl Objects {
    pub const fn new(api: &'static str) -> Self {
        Self { api, all: BTreeMap::new(), children: BTreeMap::new(), dead: BTreeMap::new() }
    }

    pub fn get(&self, kind: &'static Kind, handle: usize) -> Option<&Object> {
        self.all.get(&(kind, handle))
    }

    pub fn life(&self, kind: &'static Kind, handle: usize) -> Option<Arc<Life>> {
        self.get(kind, handle).map(|object| object.life.clone())
    }

    pub fn dead(&self, kind: &'static Kind, handle: usize) -> Option<Arc<Life>> {
        let life = &self.get(kind, handle)?.life;
        life.is_dead().then(|| life.clone())
    }

    pub fn live(&self, kind: &'static Kind, handle: usize) -> Option<&Object> {
        self.get(kind, handle).filter(|object| !object.life.is_dead())
    }

    pub fn live_mut(&mut self, kind: &'static Kind, handle: usize) -> Option<&mut Object> {
        self.all.get_mut(&(kind, handle)).filter(|object| !object.life.is_dead())
    }

    /// The allocation, live or dead, that `address` lies in.
    pub fn allocation(&self, kind: &'static Kind, address: usize) -> Option<&Object> {
        let (_, below) = self.all.range(..=(kind, address)).next_back()?;
        (below.life.kind == kind && below.life.contains(address)).then_some(below)
    }

    pub fn create(&mut self, made: Made, witness: Witness) {
        let Made { kind, handle, bytes, parent, source } = made;
        if kind.is_shared && self.live(kind, handle).is_some() {
            return self.retain(kind, handle);
        }
        if kind.is_address {
            self.forget_range(kind, handle, bytes);
        }
        self.forget(kind, handle);

        let life =
            Life { api: self.api, kind, handle, bytes, made: witness.site, end: OnceLock::new() };
        let tally = || witness.recorder.tally(Fault::Leaked, Some(life.subject()), None);
        let object = Object {
            leak: kind.has_release.then(tally).flatten(),
            life: Arc::new(life),
            references: 1,
            parent,
            arguments: BTreeMap::new(),
            mappings: 0,
            wide_parameters: None,
        };
        if let Some(tally) = object.leak {
            object.count_as_leak(tally, 1);
            tally.ever_made.fetch_add(1, Relaxed);
            tally.detail.store(witness.thread, Relaxed);
            let source = parent.or(source).and_then(|(kind, handle)| self.live(kind, handle)?.leak);
            if let Some(source) = source {
                tally.parent.store(witness.recorder.ledger.tallies.number_of(source), Relaxed);
            }
        }
        if let Some(parent) = parent {
            self.children.entry(parent).or_default().insert((kind, handle));
        }
        self.all.insert((kind, handle), object);
    }

    pub fn retain(&mut self, kind: &'static Kind, handle: usize) {
        if let Some(object) = self.live_mut(kind, handle) {
            object.references += 1;
        }
    }

    pub fn release(&mut self, kind: &'static Kind, handle: usize, site: Site) {
        if let Some(object) = self.live_mut(kind, handle) {
            object.references -= 1;
            if object.references == 0 && kind.is_only_counted {
                self.forget(kind, handle);
            } else if object.references == 0 {
                self.end((kind, handle), End { site, with_parent: false });
            }
        }
    }

    fn end(&mut self, key: Key, end: End) {
        let Some(object) = self.all.get_mut(&key) else { return };
        // What only went down with its context was never released, and stays counted.
        if end.with_parent {
            object.leak = None;
        }
        object.clear_leak();
        object.arguments.clear();
        object.life.end.get_or_init(|| end);
        let parent = object.parent;
        let dead = self.dead.entry(key.0).or_default();
        dead.push_back(object.life.clone());
        if let Some(oldest) = (dead.len() > MOST_DEAD).then(|| dead.pop_front()).flatten() {
            self.bury(&oldest);
        }
        self.leave(parent, key);
        self.end_children(key, end.site);
    }

    pub fn end_children(&mut self, parent: Key, site: Site) {
        for child in self.children.remove(&parent).unwrap_or_default() {
            self.end(child, End { site, with_parent: true });
        }
    }

    fn leave(&mut self, parent: Option<Key>, child: Key) {
        if let Some(children) = parent.and_then(|parent| self.children.get_mut(&parent)) {
            children.remove(&child);
        }
    }

    /// Forgets a dead object, unless its address has been reused.
    fn bury(&mut self, life: &Arc<Life>) {
        let key = (life.kind, life.handle);
        if self.all.get(&key).is_some_and(|object| Arc::ptr_eq(&object.life, life)) {
            self.all.remove(&key);
        }
    }

    pub fn forget(&mut self, kind: &'static Kind, handle: usize) {
        if let Some(mut object) = self.all.remove(&(kind, handle)) {
            object.clear_leak();
            self.leave(object.parent, (kind, handle));
        }
    }

    /// Forgets the allocations that overlap a new one.
    pub fn forget_range(&mut self, kind: &'static Kind, start: usize, bytes: usize) {
        let first = self.allocation(kind, start).map_or(start, |object| object.life.handle);
        let range = (kind, first)..(kind, start.saturating_add(bytes.max(1)));
        for (_, handle) in self.all.range(range).map(|(&key, _)| key).collect::<Vec<_>>() {
            self.forget(kind, handle);
        }
    }

    pub fn forget_dead(&mut self, kinds: &[&'static Kind]) {
        for kind in kinds {
            for life in self.dead.remove(kind).unwrap_or_default() {
                self.bury(&life);
            }
        }
    }
}
