//! The latest launches of a queue, kept so that a fault can name its suspects.
//!
//! Writing takes no lock and allocates nothing. Threads that share a queue can garble an entry,
//! which at worst misnames a suspect.

use std::collections::HashMap;
use std::panic::Location;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Mutex, PoisonError};

/// How many different launches are remembered. Repeats of one take a single entry.
const ENTRIES: usize = 32;

/// Numbers a context's kernel names, so that an entry can outlive its kernel.
#[derive(Default)]
pub(crate) struct Names(Mutex<HashMap<String, usize>>);

impl Names {
    pub(crate) fn number(&self, name: &str) -> usize {
        let mut names = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let next = names.len();
        *names.entry(name.to_owned()).or_insert(next)
    }

    fn name(&self, number: usize) -> String {
        let names = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        names
            .iter()
            .find(|(_, known)| **known == number)
            .map(|(name, _)| name.clone())
            .unwrap_or_default()
    }
}

#[derive(Default)]
pub(crate) struct LaunchLog {
    latest: AtomicUsize,
    /// The serial of the newest launch that was overwritten.
    forgotten: AtomicU64,
    entries: [Entry; ENTRIES],
}

#[derive(Default)]
struct Entry {
    command: AtomicU64,
    kernel: AtomicUsize,
    caller: AtomicPtr<Location<'static>>,
}

impl LaunchLog {
    /// Finds or makes the entry of a launch, and returns its serial, to be filled in.
    #[inline]
    pub(super) fn entry(&self, kernel: usize, caller: &'static Location<'static>) -> &AtomicU64 {
        let (mut at, caller) =
            (self.latest.load(Relaxed) % ENTRIES, ptr::from_ref(caller).cast_mut());
        let latest = &self.entries[at];
        if latest.kernel.load(Relaxed) != kernel || latest.caller.load(Relaxed) != caller {
            at = (at + 1) % ENTRIES;
            self.latest.store(at, Relaxed);
            self.forgotten.store(self.entries[at].command.load(Relaxed), Relaxed);
            self.entries[at].command.store(0, Relaxed);
            self.entries[at].kernel.store(kernel, Relaxed);
            self.entries[at].caller.store(caller, Release);
        }
        &self.entries[at].command
    }

    /// Adds the launches after the serial `finished` to `launches`, oldest first, each once.
    pub(super) fn describe_since(&self, finished: u64, names: &Names, launches: &mut Vec<String>) {
        if self.forgotten.load(Relaxed) > finished {
            launches.push("earlier launches, which are no longer remembered".into());
        }
        let oldest = self.latest.load(Relaxed) + 1;
        for entry in self.entries.iter().cycle().skip(oldest).take(ENTRIES) {
            // SAFETY: the pointer is null or was made from a `&'static Location`.
            let caller = unsafe { entry.caller.load(Acquire).as_ref() };
            if let Some(caller) = caller.filter(|_| entry.command.load(Relaxed) > finished) {
                let name = names.name(entry.kernel.load(Relaxed));
                let launch = format!("{name} at {}:{}", caller.file(), caller.line());
                if !launches.contains(&launch) {
                    launches.push(launch);
                }
            }
        }
    }
}
