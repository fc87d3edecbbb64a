//! What each API's folder provides.

use std::time::Instant;

use lastcall_protect::inject::Image;

use super::api::Api;
use super::call::{Call, Note};
use super::callback;
use super::kind::Kind;
use super::memory::Allocator;
use super::objects::{Dead, Witness};
use super::signature::{Name, Signature};
use super::thread::Thread;

/// How a library exports an API.
#[derive(Clone, Copy, PartialEq)]
pub enum Front {
    /// The library is the vendor's.
    Vendor,
    /// The library may be the program's, with a loader or forwarders linked in, as LightGBM's is.
    Embedded,
}

/// A command that has not finished.
pub struct Unfinished {
    pub queue: (&'static Kind, usize),
    pub note: Note,
}

/// One API. The defaults suit one that has neither objects nor work.
pub trait Model: Sync {
    fn api(&self) -> &'static Api;

    /// Whether and how `image` exports the API.
    fn front(&self, image: &Image<'_>) -> Option<Front>;

    fn describe(&self, name: Name) -> Signature;

    /// Follows a successful lookup, and puts a thunk in place of the function found.
    fn wrap_lookup(&self, _call: &Call<'_>, result: usize) -> usize {
        result
    }

    /// What `lastcall memory` needs, if the API has any memory.
    fn allocator(&self) -> Option<&dyn Allocator> {
        None
    }

    // Work in flight. This part needs no ledger, since `lastcall run --deadline` uses it too.

    /// Passes on a call, and keeps track of where the program can have work in flight. With a note,
    /// it also keeps track of the call's own command.
    fn follow_work(&self, call: &mut Call<'_>, _note: Option<Note>) -> usize {
        call.pass_on()
    }

    /// Whether the callback that `call` registers is recorded, to run any number of times.
    fn is_recorded(&self, _call: &Call<'_>) -> bool {
        false
    }

    /// The commands with a note that have not finished. This neither waits nor starts any work.
    fn unfinished(&self) -> Vec<Unfinished> {
        Vec::new()
    }

    /// Waits for all work, and returns whether it is sure to have ended. It gives up at `limit`,
    /// unless the driver blocks.
    fn drain(&self, _limit: Instant) -> bool {
        true
    }

    /// [`Self::follow_work`], with the call's callback followed too. No API needs to replace this.
    fn forward(&self, call: &mut Call<'_>, note: Option<Note>) -> usize {
        // A forked child has its parent's queues on record, and perhaps their locks taken.
        if call.api().is_inherited.get() {
            return call.pass_on();
        }
        if call.signature.callback.is_none() {
            return self.follow_work(call, note);
        }
        let is_recorded = self.is_recorded(call);
        let wrapped = callback::wrap(call, is_recorded, note);
        let result = self.follow_work(call, note);
        if let Some(wrapped) = wrapped.filter(|_| !call.succeeded(result)) {
            wrapped.cancel();
        }
        result
    }

    // Objects and rules, for `lastcall check`.

    /// Checks what a call is given besides its handles, such as addresses and a kernel's arguments.
    fn check_arguments(&self, _call: &Call<'_>) -> Result<(), Dead> {
        Ok(())
    }

    /// Passes on a call through [`Self::forward`], and notes the objects that it makes or changes.
    fn follow_objects(&self, call: &mut Call<'_>, witness: Witness) -> usize {
        self.forward(call, witness.note())
    }

    /// The error with which a call that is given a dead object is refused.
    fn refusal_code(&self, _call: &Call<'_>, kind: &'static Kind) -> i32 {
        kind.bad_handle_code
    }

    /// Whether the thread is in a callback in which the vendor forbids this call.
    fn is_forbidden_callback(&self, _call: &Call<'_>, _thread: &Thread) -> bool {
        false
    }

    /// Whether a call during exit is one part of the vendor shutting down through another.
    fn is_own_teardown(&self, _call: &Call<'_>) -> bool {
        false
    }
}
