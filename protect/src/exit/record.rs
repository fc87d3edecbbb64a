//! The record that libc is given in place of a handler, and the list of those that were skipped.
//!
//! Records come from `malloc`, as libc's own do: a Rust allocator may be the one that is registering.

use std::ffi::c_int;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::handler::Handler;
use super::state::OBSERVER;
use crate::vendor::Vendor;

/// The newest first. It has no lock, since a signal handler can call `exit` during `exit`.
static SKIPPED: AtomicPtr<Node> = AtomicPtr::new(ptr::null_mut());

struct Node {
    handler: Handler,
    vendor: Option<&'static Vendor>,
    next: *mut Node,
}

/// Owns its node, which is freed only by running it.
pub(super) struct Record(NonNull<Node>);

impl Record {
    /// Returns the word that libc is to pass back, or `None` if there is no memory.
    pub fn create(handler: Handler) -> Option<usize> {
        // SAFETY: the block, if there is one, is large enough and aligned.
        unsafe {
            let node = NonNull::new(libc::malloc(size_of::<Node>()).cast::<Node>())?;
            node.write(Node { handler, vendor: None, next: ptr::null_mut() });
            Some(node.as_ptr() as usize)
        }
    }

    /// # Safety
    ///
    /// `word` must come from [`Record::create`], and be taken back once.
    pub unsafe fn from_word(word: usize) -> Self {
        // SAFETY: `create` returns no null pointer.
        Self(unsafe { NonNull::new_unchecked(word as *mut Node) })
    }

    fn node(&mut self) -> &mut Node {
        // SAFETY: the record owns the node.
        unsafe { self.0.as_mut() }
    }

    pub fn handler(&mut self) -> Handler {
        self.node().handler
    }

    pub fn run(mut self, vendor: Option<&'static Vendor>, status: c_int) {
        let handler = self.handler();
        // SAFETY: the node came from `malloc`, and the record is given up.
        unsafe { libc::free(self.0.as_ptr().cast()) };
        // SAFETY: this call was registered, and is made once.
        let run = || unsafe { (handler.function)(handler.argument, status) };
        match OBSERVER.get() {
            Some(observer) => observer.around(&handler, vendor, &run),
            None => run(),
        }
    }

    pub fn skip(mut self, vendor: Option<&'static Vendor>) {
        self.node().vendor = vendor;
        let _ = SKIPPED.fetch_update(Release, Relaxed, |newest| {
            self.node().next = newest;
            Some(self.0.as_ptr())
        });
    }

    /// Runs the skipped handlers that `is_due` accepts after all, in their order.
    pub fn run_skipped(is_due: impl Fn(&Handler) -> bool) {
        let mut records = Vec::new();
        let mut next = SKIPPED.swap(ptr::null_mut(), Acquire);
        while let Some(mut record) = NonNull::new(next).map(Self) {
            next = record.node().next;
            records.push(record);
        }
        for mut record in records.into_iter().rev() {
            let vendor = record.node().vendor;
            if is_due(&record.handler()) { record.run(vendor, 0) } else { record.skip(vendor) }
        }
    }
}
