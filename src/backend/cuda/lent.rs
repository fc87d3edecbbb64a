//! The contexts that are current for the user's own calls, while values and raw handles are borrowed.
//!
//! Borrows end in any order, which CUDA's stack of contexts cannot follow. So only a thread's first
//! borrow pushes an entry, and the others overwrite it. The borrows are listed in the order of
//! their last use, and the last one's context is current. Each knows how to put back what was
//! there before it. One that leaves from the middle of the list hands that duty to the next.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use lastcall_shutdown::fork_generation;
use smallvec::SmallVec;

use super::current::{Pushed, current, twice};
use super::sys::{CUcontext, cu};
use crate::backend::Result;
use crate::backend::binding::{Binding, BindingHooks};

struct Borrow {
    id: u64,
    context: usize,
    before: Before,
}

/// What to do so that the thread has the context again that it had before a borrow.
enum Before {
    Pop(Pushed),
    Set(usize),
}

struct Borrows {
    list: SmallVec<[Borrow; 4]>,
    last_id: u64,
    /// The fork generation in which the list was made.
    generation: u32,
}

thread_local! {
    /// It has no destructor, so it still works in those of other thread-locals.
    static BORROWS: ManuallyDrop<RefCell<Option<Borrows>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
}

fn with_borrows<T>(access: impl FnOnce(&mut Borrows) -> T) -> T {
    BORROWS.with(|borrows| {
        let generation = fork_generation();
        let mut borrows = borrows.borrow_mut();
        let borrows = borrows.get_or_insert_with(|| Borrows {
            list: SmallVec::new(),
            last_id: 0,
            generation,
        });
        if borrows.generation != generation {
            // A forked child must not call the driver, not even to pop.
            std::mem::forget(std::mem::take(&mut borrows.list));
            borrows.generation = generation;
        }
        access(borrows)
    })
}

/// Makes a verified context current until the result is dropped.
pub(super) fn begin(context: usize) -> Result<Binding> {
    with_borrows(|borrows| {
        let before = if borrows.list.is_empty() {
            Before::Pop(Pushed::new(context)?)
        } else {
            Before::Set(replace(context)?)
        };
        borrows.last_id += 1;
        borrows.list.push(Borrow { id: borrows.last_id, context, before });
        Ok(Binding::new(&BindingHooks { make_current, end }, borrows.last_id))
    })
}

fn make_current(id: u64) {
    with_borrows(|borrows| {
        let Some(position) = borrows.position(id) else { return };
        if position + 1 == borrows.list.len() {
            return;
        }
        let context = borrows.list[position].context;
        // If the driver refuses, the user's own call reports what is wrong with it.
        if let Ok(replaced) = twice(|| replace(context)) {
            borrows.remove(position);
            borrows.list.push(Borrow { id, context, before: Before::Set(replaced) });
        }
    });
}

fn end(id: u64) {
    with_borrows(|borrows| {
        let Some(position) = borrows.position(id) else { return };
        match borrows.remove(position) {
            Some(Before::Pop(pushed)) => drop(pushed),
            // If it fails for good there is nobody to tell.
            Some(Before::Set(context)) => _ = twice(|| replace(context)),
            None => {}
        }
        if borrows.list.is_empty() {
            // Nothing else would free its memory.
            borrows.list.shrink_to_fit();
        }
    });
}

impl Borrows {
    fn position(&self, id: u64) -> Option<usize> {
        self.list.iter().rposition(|borrow| borrow.id == id)
    }

    /// Returns what must be put back, unless a later borrow has taken that over.
    fn remove(&mut self, position: usize) -> Option<Before> {
        let before = self.list.remove(position).before;
        let Some(next) = self.list.get_mut(position) else { return Some(before) };
        // Only the first borrow holds a `Pop`, so nothing is popped here.
        next.before = before;
        None
    }
}

/// Overwrites the top of the thread's stack, and returns what was there.
fn replace(context: usize) -> Result<usize> {
    let replaced = current()?;
    if replaced != context {
        // SAFETY: the context is that of a live borrow, or one that was current during it.
        unsafe { cu!(cuCtxSetCurrent(context as CUcontext)) }?;
    }
    Ok(replaced)
}
