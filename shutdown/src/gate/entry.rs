//! Entering a gate, and seeing who is inside.

use std::time::Instant;
use std::{fmt, ptr};

use super::hazards::{Activity, Hazard, Hazards, Mark, Record};
use super::latch::{Latch, Phase, Tag};
use super::pass::{Pass, Refusal};
use crate::exec::Notify;
use crate::exec::sync::atomic::{Ordering, fence};
use crate::sys::{self, fork_generation};

/// Lets threads in until it is closed, and then waits for them to leave.
///
/// Each [`Graph`](crate::Graph) has one. On its own it starts no thread and registers no exit
/// handler. Entering takes no lock, and writes to no cache line that another thread writes to.
///
/// ```
/// use std::time::{Duration, Instant};
///
/// let gate = lastcall_shutdown::Gate::new();
/// std::thread::scope(|scope| {
///     scope.spawn(|| {
///         while let Ok(_pass) = gate.enter() {
///             // Calls of the driver.
///         }
///     });
///     assert!(gate.close(Instant::now() + Duration::from_secs(60)));
///     // No call is running now, and none will begin.
/// });
/// ```
// Every pass reads it, so it shares its cache lines with nothing that changes.
#[repr(align(128))]
pub struct Gate {
    pub(super) hazards: &'static Hazards,
    /// It counts for every other latch of the gate too, so that closing them all is one store.
    pub(super) latch: Latch,
    generation: u32,
}

impl Gate {
    /// Makes an open gate. It keeps a few hundred bytes for each thread that is inside at once,
    /// which are never freed, so it is meant to last as long as the process.
    pub fn new() -> Self {
        // A thread gives its record back through a function of this library.
        sys::pin_image((Self::new as *const ()).addr());
        sys::count_forks();
        Self::sharing(Box::leak(Box::new(Hazards::new(|| {}))), Tag::of_gate(0))
    }

    /// A gate that shares its threads' records with others, each of which has another tag.
    pub(crate) fn sharing(hazards: &'static Hazards, tag: Tag) -> Self {
        Self { hazards, latch: Latch::new(tag, Phase::Open), generation: fork_generation() }
    }

    /// Takes a pass. It never blocks. A thread that holds one is let in again while
    /// [`close`](Self::close) waits for it.
    ///
    /// # Errors
    ///
    /// [`Refusal::ShutDown`] once the gate is closed, and [`Refusal::Forked`] in a forked child.
    #[inline]
    pub fn enter(&self) -> Result<Pass<'_>, Refusal> {
        match self.enter_latch(&self.latch) {
            // SAFETY: a promoted constant is valid for good.
            Some(mark) => Ok(unsafe { Pass::new(&(), mark) }),
            None if self.is_inherited() => Err(Refusal::INHERITED),
            None => Err(Refusal::ShutDown),
        }
    }

    /// Closes the gate for good, and waits until the other threads have returned their passes or
    /// `limit` has come. Returns whether they have. A forked child does nothing, and gets `false`.
    pub fn close(&self, limit: Instant) -> bool {
        if self.is_inherited() {
            return false;
        }
        let own = self.hazards.existing();
        let is_own = |pass: &Hazard| own.is_some_and(|own| ptr::eq(own, pass.record));
        let wait =
            || Notify::default().wait_until(Some(limit), || self.live_passes().all(|p| is_own(&p)));
        self.latch.begin_closing();
        wait();
        // That scan can miss a thread which takes one pass while it returns another.
        self.latch.seal();
        wait()
    }

    /// Publishes a pass on one of this gate's latches, if it and the gate admit this thread.
    #[inline(always)]
    pub(crate) fn enter_latch(&self, latch: &Latch) -> Option<Mark> {
        debug_assert_eq!(latch.tag().root(), self.tag());
        // Checked before marking too, so that a thread which keeps trying stays invisible.
        if self.is_inherited() || !self.admits_to(latch, 0) {
            return None;
        }
        let mark = self.hazards.current().mark(latch.tag(), Activity::Pass);
        fence(Ordering::SeqCst);
        self.admits_to(latch, 1).then_some(mark)
    }

    /// `own` of this thread's passes belong to the attempt itself.
    #[inline(always)]
    fn admits_to(&self, latch: &Latch, own: usize) -> bool {
        self.latch.is_open_with(latch) || self.admits_while_closed(self.phase_of(latch), own)
    }

    /// Whether a latch in `phase` would let this thread in.
    #[inline]
    pub(crate) fn admits(&self, phase: Phase) -> bool {
        phase == Phase::Open || self.admits_while_closed(phase, 0)
    }

    #[cold]
    fn admits_while_closed(&self, phase: Phase, own: usize) -> bool {
        let passes = self.own_marks().filter(|&(_, activity)| activity == Activity::Pass);
        phase != Phase::Sealed && passes.count() > own
    }

    #[inline]
    pub(crate) fn tag(&self) -> Tag {
        self.latch.tag()
    }

    #[inline]
    pub(crate) fn phase(&self) -> Phase {
        self.latch.phase()
    }

    /// The stricter of the latch's phase and the gate's.
    #[inline]
    pub(crate) fn phase_of(&self, latch: &Latch) -> Phase {
        self.phase().max(latch.phase())
    }

    pub(crate) fn begin_closing(&self) {
        self.latch.begin_closing();
    }

    /// Whether this process is a forked child of the one that made the gate.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.generation != fork_generation()
    }

    /// The current thread's record. The first call may take the dynamic loader's lock.
    #[inline]
    pub(crate) fn record(&self) -> &'static Record {
        self.hazards.current()
    }

    /// The current thread's record, if it has one.
    pub(crate) fn existing_record(&self) -> Option<&'static Record> {
        self.hazards.existing()
    }

    /// The current thread's marks under this gate.
    pub(crate) fn own_marks(&self) -> impl Iterator<Item = (Tag, Activity)> {
        let marks = self.hazards.existing().into_iter().flat_map(Record::marks);
        marks.filter(|(tag, _)| tag.root() == self.tag())
    }

    /// The passes that may yet be returned. Unless their latches are sealed, some may be missed.
    pub(crate) fn live_passes(&self) -> impl Iterator<Item = Hazard> {
        fence(Ordering::SeqCst);
        self.hazards.marks(self.tag()).into_iter().filter(Hazard::is_live_pass)
    }
}

impl Default for Gate {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").field("phase", &self.phase()).finish_non_exhaustive()
    }
}
