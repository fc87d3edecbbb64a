//! Hears when a buffer of lastcall's own handles goes into their cache, and when it is reused.

use std::sync::atomic::Ordering::Relaxed;

use super::books::Owner;
use super::session::{STARTED, Session};
use crate::ledger::Pool;
use crate::probe::api::{cuda, opencl};

/// `memory` is a CUDA address or a `cl_mem`. Outside `lastcall memory` this does nothing.
pub fn note_cached(memory: usize, is_idle: bool) {
    if STARTED.load(Relaxed) == 0 {
        return;
    }
    let keys = [(&cuda::kinds::MEMORY, memory), (&opencl::kinds::MEMORY, memory)];
    Session::with(|session| {
        let owner = match is_idle {
            true => Owner::Reserve(Pool::Handles),
            false => Owner::Stack(Pool::Driver, session.site_here()),
        };
        session.edit(|books| {
            keys.into_iter().find(|&key| books.has(key)).map(|key| books.transfer(key, owner))
        });
    });
}
