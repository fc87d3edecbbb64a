//! The objects that the program holds, and a bounded number of those that it has released.
//!
//! A handle that is not listed is passed on unjudged: it may come from a call that is not tracked.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use crate::ledger::{Site, Tally};
use crate::terms::Kind;

/// How many released objects of each kind are remembered.
const MOST_DEAD: usize = 4096;

type Key = (Kind, usize);

/// One object, from its making to its end. A later one at the same address has a life of its own.
pub struct Life {
    pub kind: Kind,
    pub handle: usize,
    pub bytes: usize,
    pub made: Site,
    end: OnceLock<End>,
}

#[derive(Clone, Copy)]
struct End {
    site: Site,
    with_parent: bool,
}

impl Life {
    pub fn new(kind: Kind, handle: usize, bytes: usize, made: Site) -> Self {
        Self { kind, handle, bytes, made, end: OnceLock::new() }
    }

    pub fn released(&self) -> Option<Site> {
        self.end.get().map(|end| end.site)
    }

    pub fn set_released(&self, site: Site) {
        self.end.get_or_init(|| End { site, with_parent: false });
    }

    pub fn is_dead(&self) -> bool {
        self.end.get().is_some()
    }

    pub fn is_orphan(&self) -> bool {
        self.end.get().is_some_and(|end| end.with_parent)
    }

    fn contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.handle) < self.bytes.max(1)
    }
}

pub struct Object {
    pub life: Arc<Life>,
    pub references: u32,
    /// The row that counts this object as a leak, until it is released.
    pub leak: Option<&'static Tally>,
    /// The object whose end is this one's too. In OpenCL a child keeps its parent alive.
    pub parent: Option<Key>,
    /// A kernel's arguments that are objects, by index.
    pub arguments: BTreeMap<u32, Arc<Life>>,
    /// How many mappings an OpenCL memory object has.
    pub mappings: u32,
    /// The indices of a CUDA kernel's parameters that could be addresses, once it was launched.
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

#[derive(Default)]
pub struct Objects {
    all: BTreeMap<Key, Object>,
    /// By kind, oldest first.
    dead: BTreeMap<Kind, VecDeque<Arc<Life>>>,
}

impl Objects {
    pub fn get(&self, kind: Kind, handle: usize) -> Option<&Object> {
        self.all.get(&(kind, handle))
    }

    pub fn life(&self, kind: Kind, handle: usize) -> Option<Arc<Life>> {
        self.all.get(&(kind, handle)).map(|object| object.life.clone())
    }

    pub fn dead(&self, kind: Kind, handle: usize) -> Option<Arc<Life>> {
        let life = &self.all.get(&(kind, handle))?.life;
        life.is_dead().then(|| life.clone())
    }

    pub fn live(&self, kind: Kind, handle: usize) -> Option<&Object> {
        self.all.get(&(kind, handle)).filter(|object| !object.life.is_dead())
    }

    pub fn live_mut(&mut self, kind: Kind, handle: usize) -> Option<&mut Object> {
        self.all.get_mut(&(kind, handle)).filter(|object| !object.life.is_dead())
    }

    /// The allocation, live or dead, that `address` lies in.
    pub fn allocation(&self, kind: Kind, address: usize) -> Option<&Object> {
        let (_, below) = self.all.range((kind, 0)..=(kind, address)).next_back()?;
        below.life.contains(address).then_some(below)
    }

    pub fn create(&mut self, life: Life, leak: Option<&'static Tally>, parent: Option<Key>) {
        let (kind, handle) = (life.kind, life.handle);
        // A primary context and a device's default queue are shared by all who ask for them.
        let is_shared = matches!(kind, Kind::CuContext | Kind::ClQueue)
            || kind.is_only_counted() && kind != Kind::CuGraph;
        if is_shared && self.live(kind, handle).is_some() {
            return self.retain(kind, handle);
        }
        if matches!(kind, Kind::CuMemory | Kind::ZeMemory) {
            self.forget_range(kind, handle, life.bytes);
        }
        self.forget(kind, handle);
        let life = Arc::new(life);
        let object = Object {
            life,
            references: 1,
            leak,
            parent,
            arguments: BTreeMap::new(),
            mappings: 0,
            wide_parameters: None,
        };
        if let Some(tally) = leak {
            object.count_as_leak(tally, 1);
            tally.ever_made.fetch_add(1, Relaxed);
        }
        self.all.insert((kind, handle), object);
    }

    pub fn retain(&mut self, kind: Kind, handle: usize) {
        if let Some(object) = self.live_mut(kind, handle) {
            object.references += 1;
        }
    }

    pub fn release(&mut self, kind: Kind, handle: usize, site: Site) {
        if let Some(object) = self.live_mut(kind, handle) {
            object.references -= 1;
            if object.references == 0 && kind.is_only_counted() {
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
        let dead = self.dead.entry(key.0).or_default();
        dead.push_back(object.life.clone());
        if let Some(oldest) = (dead.len() > MOST_DEAD).then(|| dead.pop_front()).flatten() {
            self.bury(&oldest);
        }
        self.end_children(key, end.site);
    }

    pub fn end_children(&mut self, parent: Key, site: Site) {
        let (first, last) = match parent.0 {
            Kind::CuContext => (Kind::CuStream, Kind::CuEvent),
            Kind::CuModule | Kind::CuLibrary => (Kind::CuFunction, Kind::CuKernel),
            Kind::ZeContext => (Kind::ZeQueue, Kind::ZeEventPool),
            Kind::ZeQueue => (Kind::ZeFence, Kind::ZeFence),
            Kind::ZeModule => (Kind::ZeKernel, Kind::ZeKernel),
            _ => return,
        };
        let candidates = self.all.range((first, 0)..=(last, usize::MAX));
        let children = candidates
            .filter(|(_, object)| object.parent == Some(parent) && !object.life.is_dead());
        for child in children.map(|(&key, _)| key).collect::<Vec<_>>() {
            self.end(child, End { site, with_parent: true });
        }
    }

    /// Forgets a dead object, unless its address has been reused.
    fn bury(&mut self, life: &Arc<Life>) {
        let key = (life.kind, life.handle);
        if self.all.get(&key).is_some_and(|object| Arc::ptr_eq(&object.life, life)) {
            self.all.remove(&key);
        }
    }

    pub fn forget(&mut self, kind: Kind, handle: usize) {
        if let Some(mut object) = self.all.remove(&(kind, handle)) {
            object.clear_leak();
        }
    }

    /// Forgets the allocations that overlap a new one.
    pub fn forget_range(&mut self, kind: Kind, start: usize, bytes: usize) {
        let first = self.allocation(kind, start).map_or(start, |object| object.life.handle);
        let range = (kind, first)..(kind, start.saturating_add(bytes.max(1)));
        for (_, handle) in self.all.range(range).map(|(&key, _)| key).collect::<Vec<_>>() {
            self.forget(kind, handle);
        }
    }

    pub fn forget_dead(&mut self, kinds: &[Kind]) {
        for &kind in kinds {
            for life in self.dead.remove(&kind).unwrap_or_default() {
                self.bury(&life);
            }
        }
    }
}
