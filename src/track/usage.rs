//! The uses of one object, and the order that they need.
//!
//! Lifetimes rest on `uses` alone, which no race can lower. Order rests on the borrow of a buffer's
//! handle too: while one thread writes, no other uses the buffer. That is not so in three cases:
//!
//! - The halves of a slice. Their buffer's usage is [split](Usage::split), and keeps every write.
//! - Replays, which borrow nothing. Their buffers are [shared](Usage::share): uses take turns.
//! - A program's variables, which any of its launches may use. Those count as reads of one shared
//!   usage, and each use of a [variable](Usage::of_variable) as a write of it.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Arc, RwLock};

use once_cell::race::OnceBox;

use super::counts::end_of_span;
use super::serials::Serials;
use super::{Mark, Timeline, Timelines};
use crate::backend::{RawQueue, Result};

/// A buffer that has crossed is expected to again, until this many runs of commands have used it.
const CREDIT: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// What a command does to one object.
pub(crate) type Use<'a> = (&'a Usage, Access);

/// A use: its serial, and in the lowest bit whether it is *open*. A use on an exposed queue is open,
/// since the user's own work may go on with the object. It then lasts to the queue's end.
#[derive(Clone, Copy)]
struct Stamp(u64);

impl Stamp {
    #[inline]
    fn new(serial: u64, is_open: bool) -> Self {
        Self(serial << 1 | u64::from(is_open))
    }

    fn serial(self) -> u64 {
        self.0 >> 1
    }

    fn is_open(self) -> bool {
        self.0 & 1 == 1
    }

    /// An open use ends with what is on the queue when another queue takes the object over.
    fn closed(self, timeline: &Timeline) -> Self {
        if self.is_open() { Self::new(timeline.end(), false) } else { self }
    }
}

#[derive(Default)]
pub(crate) struct Usage {
    /// The stamp of the last use on each timeline.
    uses: Serials,
    /// The timeline that wrote last, plus one, and the stamp of that write.
    writer: AtomicUsize,
    written: AtomicU64,
    /// Once it is split, the stamp of the last write on each timeline. The two above then stay.
    split_writes: OnceBox<Serials>,
    /// While this is above 0, the object counts as crossing.
    credit: AtomicU8,
    /// The running drain has fixed where the open uses end.
    is_draining: AtomicBool,
    sharing: OnceBox<Sharing>,
}

enum Sharing {
    Turns(RwLock<()>),
    /// It is ordered as the usage of all variables of its program. Its own tells only its lifetime.
    Variable(Arc<Usage>),
}

impl Usage {
    /// Lets several threads write from now on. Until the first call, none is writing.
    pub(crate) fn split(&self) {
        self.split_writes.get_or_init(Box::default);
    }

    /// Lets any thread use the object from now on, in [turns](super::Turns).
    pub(crate) fn share(&self) {
        self.split();
        self.sharing.get_or_init(|| Box::new(Sharing::Turns(RwLock::default())));
    }

    /// `all` is the usage of all variables of the program, which is shared from now on.
    pub(crate) fn of_variable(all: Arc<Self>) -> Self {
        all.share();
        let usage = Self::default();
        usage.sharing.get_or_init(|| Box::new(Sharing::Variable(all)));
        usage
    }

    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        self.sharing.get().is_some()
    }

    #[inline]
    fn variables(&self) -> Option<&Arc<Self>> {
        match self.sharing.get()? {
            Sharing::Variable(all) => Some(all),
            Sharing::Turns(_) => None,
        }
    }

    /// The lock that a use must hold, and how.
    pub(super) fn turn(&self, access: Access) -> Option<(&RwLock<()>, Access)> {
        match self.sharing.get()? {
            Sharing::Turns(lock) => Some((lock, access)),
            Sharing::Variable(all) => all.turn(Access::Write),
        }
    }

    /// The usage of a part of the object that goes its own way. The caller has the object to itself.
    pub(crate) fn fork(&self) -> Self {
        let part = self.variables().cloned().map_or_else(Self::default, Self::of_variable);
        let copy = |from: &Serials, to: &Serials| {
            let Ok(()) = from.visit::<Infallible>(&mut |number, stamp| {
                to.raise(number, stamp);
                Ok(())
            });
        };
        copy(&self.uses, &part.uses);
        if let Some(writes) = self.split_writes.get() {
            copy(writes, part.split_writes.get_or_init(Box::default));
        }
        part.writer.store(self.writer.load(Relaxed), Relaxed);
        part.written.store(self.written.load(Relaxed), Relaxed);
        part
    }

    /// Notes a use that lasts as long as the queue has work.
    pub(crate) fn follow_to_end(&self, timeline: &Timeline) {
        self.uses.raise(timeline.number, Stamp::new(timeline.issued(), true).0);
    }

    /// Notes a use by a command that has been enqueued, and was [ordered](Self::order) before.
    #[inline(always)]
    pub(crate) fn note(&self, timeline: &Timeline, serial: u64, access: Access) {
        if self.is_shared() {
            self.note_variable(timeline, serial);
        }
        let stamp = Stamp::new(end_of_span(serial), timeline.is_exposed());
        if access == Access::Write {
            if let Some(writes) = self.split_writes.get() {
                writes.raise(timeline.number, stamp.0);
            } else {
                // Whoever waits for this write waits for all the uses before it.
                self.uses.age();
                self.writer.store(timeline.number + 1, Relaxed);
                self.written.store(stamp.0, Relaxed);
            }
        }
        self.uses.raise(timeline.number, stamp.0);
    }

    #[cold]
    fn note_variable(&self, timeline: &Timeline, serial: u64) {
        if let Some(all) = self.variables() {
            all.note(timeline, serial, Access::Write);
        }
    }

    /// Whether a timeline's own order is all that its next use needs.
    #[inline(always)]
    pub(crate) fn needs_no_order(&self, timeline: usize) -> bool {
        self.uses.has_only(timeline) && !self.is_shared()
    }

    /// Makes a timeline's `queue` wait for the work that must come before its next use.
    pub(crate) fn order(
        &self,
        timelines: &Timelines,
        timeline: &Timeline,
        queue: &RawQueue,
        access: Access,
    ) -> Result<()> {
        if self.needs_no_order(timeline.number) {
            return Ok(());
        }
        if let Some(all) = self.variables() {
            return all.order(timelines, timeline, queue, Access::Write);
        }
        let follow = |other: &Timeline, stamp: Stamp| {
            if timeline.follow(queue, other, stamp.serial())? {
                self.expect_crossing();
            }
            Ok(())
        };
        if access == Access::Write {
            return self.uses.visit_recent(&mut |number, stamp| {
                if number == timeline.number {
                    return Ok(());
                }
                let other = timelines.get(number);
                let closed = Stamp(stamp).closed(other);
                // After a split, the memory may still be lent.
                if closed.0 > stamp && self.split_writes.get().is_none() {
                    self.uses.raise(number, closed.0);
                }
                follow(other, closed)
            });
        }
        self.visit_writes(timelines, Some(timeline.number), follow)
    }

    /// Visits the writes that a reader must wait for, but for those on one timeline.
    fn visit_writes(
        &self,
        timelines: &Timelines,
        except: Option<usize>,
        mut visit: impl FnMut(&Timeline, Stamp) -> Result<()>,
    ) -> Result<()> {
        let writer = self.writer.load(Relaxed).checked_sub(1);
        if let Some(writer) = writer.filter(|&writer| Some(writer) != except) {
            let writer = timelines.get(writer);
            visit(writer, self.closed_write(writer))?;
        }
        let Some(writes) = self.split_writes.get() else { return Ok(()) };
        writes.visit(&mut |number, stamp| {
            if Some(number) == except {
                return Ok(());
            }
            // An open write stays open, since the memory may still be lent.
            let writer = timelines.get(number);
            visit(writer, Stamp(stamp).closed(writer))
        })
    }

    fn closed_write(&self, writer: &Timeline) -> Stamp {
        let written = self.written.load(Relaxed);
        let closed = Stamp(written).closed(writer);
        if closed.0 > written {
            // Another reader may have been quicker, and its stamp serves as well.
            let _ = self.written.compare_exchange(written, closed.0, Relaxed, Relaxed);
        }
        closed
    }

    /// What a reader in another context must wait for.
    pub(crate) fn last_writes(&self, timelines: &Timelines) -> Result<Vec<Arc<Mark>>> {
        let mut marks = Vec::new();
        let mut follow = |writer: &Timeline, stamp: Stamp| {
            marks.extend(writer.mark_to_follow(stamp.serial())?);
            Ok(())
        };
        match self.variables() {
            Some(all) => all.uses.visit(&mut |number, stamp| {
                let user = timelines.get(number);
                follow(user, Stamp(stamp).closed(user))
            }),
            None => self.visit_writes(timelines, None, follow),
        }?;
        if !marks.is_empty() {
            self.expect_crossing();
        }
        Ok(marks)
    }

    pub(crate) fn expect_crossing(&self) {
        self.credit.store(CREDIT, Relaxed);
    }

    /// Its part of the name of a [run](Timeline::turn_to), which is 0 unless it is crossing.
    #[inline]
    pub(crate) fn run_key(&self) -> usize {
        if self.credit.load(Relaxed) > 0 { std::ptr::from_ref(self).addr() } else { 0 }
    }

    pub(crate) fn begin_run(&self) {
        let _ = self.credit.fetch_update(Relaxed, Relaxed, |credit| credit.checked_sub(1));
    }

    /// Whether no other timeline has ever used the object.
    #[inline]
    pub(crate) fn is_confined_to(&self, timeline: usize) -> bool {
        self.uses.has_only(timeline)
    }

    /// Whether the user's own work may be using the object.
    #[inline]
    pub(super) fn is_open(&self, home: usize) -> bool {
        if self.uses.has_only(home) {
            return Stamp(self.uses.get(home)).is_open();
        }
        self.uses
            .visit(&mut |_, stamp| if Stamp(stamp).is_open() { Err(()) } else { Ok(()) })
            .is_err()
    }

    /// Polls whether the library's own uses have ended, but for those on one timeline. A poll that
    /// fails counts as "no", and leaves the error for a later call to find.
    #[inline]
    pub(super) fn has_ended(&self, timelines: &Timelines, except: Option<usize>) -> bool {
        if except.is_some_and(|number| self.uses.has_only(number)) {
            return true;
        }
        let mut poll = |number, stamp| {
            let has_ended = Some(number) == except
                || timelines.get(number).poll(Stamp(stamp).serial()).unwrap_or(false);
            if has_ended { Ok(()) } else { Err(()) }
        };
        self.uses.visit(&mut poll).is_ok()
    }

    /// Whether its uses on one timeline are known to have ended. It asks no driver.
    #[inline]
    pub(super) fn has_finished_on(&self, timeline: &Timeline) -> bool {
        timeline.has_finished(Stamp(self.uses.get(timeline.number)).serial())
    }

    /// Makes it the usage of a new object in the same memory. The old object's uses on `timeline`
    /// count as a write, and all others have ended.
    #[inline]
    pub(super) fn renew(&self, timeline: &Timeline) {
        self.writer.store(timeline.number + 1, Relaxed);
        self.written.store(self.uses.get(timeline.number), Relaxed);
    }

    /// Polls whether the work that was submitted before the first of these calls has ended.
    pub(crate) fn drain<E>(
        &self,
        timelines: &Timelines,
        mut poll: impl FnMut(&Timeline, u64) -> Result<bool, E>,
    ) -> Result<bool, E> {
        let is_first = !self.is_draining.swap(true, Relaxed);
        let mut has_ended = true;
        self.uses.visit(&mut |number, stamp| {
            let timeline = timelines.get(number);
            let mut stamp = Stamp(stamp);
            if is_first && stamp.is_open() {
                // It stays open, since a later drain must look afresh.
                stamp = Stamp::new(timeline.end(), true);
                self.uses.raise(number, stamp.0);
            }
            has_ended &= poll(timeline, stamp.serial())?;
            Ok(())
        })?;
        self.is_draining.store(!has_ended, Relaxed);
        Ok(has_ended)
    }
}
