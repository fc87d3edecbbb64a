//! Passes that outlive a call: each thread keeps its own between enter and leave.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use lastcall_shutdown::Pass;
use smallvec::SmallVec;

use crate::abi::{self, Opaque, Out};
use crate::entry::Entry;
use crate::error::{Error, Status, export};
use crate::registry;

struct Held {
    id: u64,
    // Fields drop in order, so the pass goes before the entry that it borrows from.
    _pass: Pass<'static>,
    _entry: Arc<Entry>,
}

thread_local! {
    /// Never destroyed, so exit handlers can use it. It owns no memory while it is empty.
    static HELD: ManuallyDrop<RefCell<SmallVec<[Held; 8]>>> = ManuallyDrop::default();
}

#[unsafe(no_mangle)]
extern "C" fn lastcall_enter(id: u64, handle: Out<'_, Opaque>) -> Status {
    export("lastcall_enter", || {
        let handle = abi::cleared(handle);
        let entry = registry::get(id)?;
        // SAFETY: the borrow ends with the pass, which is dropped before `entry`, here or in `Held`.
        let pass = match unsafe { &*Arc::as_ptr(&entry) } {
            Entry::Runtime(graph) => graph.enter()?,
            Entry::Object(object) => {
                let node = object.node.enter()?;
                if let Some(handle) = handle {
                    *handle = node.handle;
                }
                Pass::erase(node)
            }
            other => return Err(other.is_not("a runtime or an object")),
        };
        HELD.with(|held| held.borrow_mut().push(Held { id, _pass: pass, _entry: entry }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn lastcall_leave(id: u64) -> Status {
    export("lastcall_leave", || {
        let pass = HELD.with(|held| {
            let mut held = held.borrow_mut();
            let at = held.iter().rposition(|pass| pass.id == id)?;
            let pass = held.remove(at);
            if held.is_empty() {
                held.shrink_to_fit();
            }
            Some(pass)
        });
        if pass.is_none() {
            registry::get(id)?;
            return Err(Error::new(Status::NotEntered, "this thread holds no pass on the id"));
        }
        Ok(())
    })
}
