//! Making each use of an object one step, where no borrow keeps other threads away from it.
//!
//! A use is ordered, enqueued as one command or several, and noted. If a replay came in between,
//! the two would run mixed up, or at once. So such an object has a lock, which is held throughout.
//! A call that submits several commands takes the locks for them all beforehand.

use std::cell::Cell;
use std::sync::{PoisonError, RwLockReadGuard, RwLockWriteGuard};

use super::{Access, Use};

thread_local! {
    /// It has no destructor, so it works at any point of a thread's life.
    static HAS_TURNS: Cell<bool> = const { Cell::new(false) };
}

/// The locks of the objects that a command uses.
pub(crate) struct Turns<'a> {
    _reading: Vec<RwLockReadGuard<'a, ()>>,
    _writing: Vec<RwLockWriteGuard<'a, ()>>,
}

impl<'a> Turns<'a> {
    /// Takes them in the order of their addresses, so that no two threads wait for each other. For
    /// the same reason, a thread that has some takes no more.
    pub(crate) fn take(uses: &[Use<'a>]) -> Option<Box<Self>> {
        let mut locks =
            Vec::from_iter(uses.iter().filter_map(|&(usage, access)| usage.turn(access)));
        if locks.is_empty() || HAS_TURNS.replace(true) {
            return None;
        }
        locks.sort_by_key(|&(lock, access)| (std::ptr::from_ref(lock), access == Access::Read));
        locks.dedup_by_key(|(lock, _)| std::ptr::from_ref(*lock));
        let (mut reading, mut writing) = (Vec::new(), Vec::new());
        for (lock, access) in locks {
            match access {
                Access::Read => reading.push(lock.read().unwrap_or_else(PoisonError::into_inner)),
                Access::Write => writing.push(lock.write().unwrap_or_else(PoisonError::into_inner)),
            }
        }
        Some(Box::new(Self { _reading: reading, _writing: writing }))
    }
}

impl Drop for Turns<'_> {
    fn drop(&mut self) {
        HAS_TURNS.set(false);
    }
}
