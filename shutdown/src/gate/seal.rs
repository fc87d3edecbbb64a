//! The releasing side of a gate, as three tokens. Each can only be made from the one before it:
//! [`Sealed`], then [`Scan`], then [`Vacant`].

use std::sync::Arc;

use super::entry::Gate;
use super::hazards::{Activity, Hazard, Hazards};
use super::latch::{Latch, Tag};
use crate::exec::sync::atomic::{Ordering, fence};

/// Proof that a fixed set of latches admits nobody.
#[derive(Clone)]
pub(crate) struct Sealed {
    hazards: &'static Hazards,
    root: Tag,
    extent: Extent,
}

#[derive(Clone)]
enum Extent {
    WholeGate,
    /// Sorted.
    Latches(Arc<[Tag]>),
}

impl Sealed {
    /// Seals a gate, and with it all its latches.
    pub(crate) fn gate(gate: &Gate) -> Self {
        gate.latch.seal();
        Self { hazards: gate.hazards, root: gate.tag(), extent: Extent::WholeGate }
    }

    /// Seals some of a gate's latches.
    pub(crate) fn latches<'a>(gate: &Gate, latches: impl Iterator<Item = &'a Latch>) -> Self {
        let mut tags = Vec::new();
        for latch in latches {
            debug_assert_eq!(latch.tag().root(), gate.tag());
            latch.seal();
            tags.push(latch.tag());
        }
        tags.sort_unstable();
        Self { hazards: gate.hazards, root: gate.tag(), extent: Extent::Latches(tags.into()) }
    }

    /// Finds the threads that are still inside. No pass on a sealed latch is missed.
    pub(crate) fn scan(&self) -> Scan {
        fence(Ordering::SeqCst);
        Scan { sealed: self.clone(), hazards: self.hazards.marks(self.root) }
    }

    pub(crate) fn is_whole_gate(&self) -> bool {
        matches!(self.extent, Extent::WholeGate)
    }

    fn covers(&self, tag: Tag) -> bool {
        match &self.extent {
            Extent::WholeGate => tag.root() == self.root,
            Extent::Latches(tags) => tags.binary_search(&tag).is_ok(),
        }
    }
}

/// The marks that were left at some moment after a seal.
pub(crate) struct Scan {
    sealed: Sealed,
    hazards: Vec<Hazard>,
}

/// The threads that a [`Scan`] found at one latch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Users {
    /// A thread holds a pass, and may yet return it.
    pub(crate) live_pass: bool,
    /// A thread called `exit` under a pass.
    pub(crate) exiting_pass: bool,
    /// A thread called `exit` in a drain or a release.
    pub(crate) exiting_work: bool,
}

impl Scan {
    pub(crate) fn users(&self, tag: Tag) -> Users {
        let mut users = Users::default();
        for hazard in &self.hazards {
            // A pass on the gate itself holds off the end of the whole gate, and no other.
            let holds_all = self.sealed.is_whole_gate() && hazard.tag == self.sealed.root;
            match hazard.activity {
                Activity::Pass if hazard.tag == tag || holds_all => {
                    users.live_pass |= !hazard.is_exiting;
                    users.exiting_pass |= hazard.is_exiting;
                }
                Activity::Work if hazard.tag == tag => users.exiting_work |= hazard.is_exiting,
                _ => {}
            }
        }
        users
    }

    /// Whether the whole gate is sealed, and a pass anywhere in it may yet be returned.
    pub(crate) fn is_gate_in_use(&self) -> bool {
        self.sealed.is_whole_gate() && self.hazards.iter().any(Hazard::is_live_pass)
    }

    /// The proof for one latch, if it is among the sealed ones and no thread has a pass on it.
    pub(crate) fn vacant(&self, tag: Tag) -> Option<Vacant> {
        let users = self.users(tag);
        let is_held = users.live_pass || users.exiting_pass;
        (self.sealed.covers(tag) && !is_held).then_some(Vacant(tag))
    }
}

/// Proof that no pass on a latch exists, or can ever be taken.
pub(crate) struct Vacant(Tag);

impl Vacant {
    pub(crate) fn tag(&self) -> Tag {
        self.0
    }
}
