//! The marks that threads leave for a teardown to scan, without the fences of the gate around them.
//! A scan that finds a pass's mark gone must see what was done under it, whatever is in its place.

use loom::sync::Arc;
use loom::thread;

use crate::explore;
use crate::hazards::{Activity, Hazards};
use crate::latch::Tag;
use crate::published::Memory;

/// One thread uses an object under a pass, and then does `next`. Another does `meanwhile`.
fn model(next: fn(&'static Hazards), meanwhile: fn(&'static Hazards)) {
    explore(move || {
        let hazards = &*Box::leak(Box::new(Hazards::new(|| {})));
        let (tag, object) = (Tag::of_gate(0), Arc::new(Memory::default()));
        let mark = hazards.current().mark(tag, Activity::Pass);
        let used = object.clone();
        let threads = [
            thread::spawn(move || meanwhile(hazards)),
            thread::spawn(move || _ = hazards.marks(tag).is_empty().then(|| object.read())),
        ];
        thread::yield_now();
        used.write();
        drop(mark);
        next(hazards);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

fn take_another_pass(hazards: &'static Hazards) {
    std::mem::forget(hazards.current().mark(Tag::of_gate(1), Activity::Pass));
}

#[test]
fn place_is_empty() {
    model(|_| {}, |_| {});
}

#[test]
fn place_has_a_later_pass() {
    model(take_another_pass, |_| {});
}

#[test]
fn record_serves_a_new_thread() {
    model(|_| sys::end_thread(), take_another_pass);
}

/// What `hazards` takes from its own crate.
pub mod exec {
    pub mod sync {
        pub use loom::sync::atomic;

        #[derive(Default)]
        pub struct Mutex<T>(loom::sync::Mutex<T>);

        impl<T> Mutex<T> {
            pub fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
                self.0.lock().unwrap()
            }
        }

        macro_rules! plain_local {
            ($(#[$doc:meta])* static $name:ident: $type:ty = $value:expr;) => {
                loom::thread_local!(static $name: $type = $value);
            };
        }
        pub(crate) use plain_local;
    }
}

pub mod sys {
    use std::sync::OnceLock;

    static AT_THREAD_END: OnceLock<fn()> = OnceLock::new();

    #[derive(Clone, Copy)]
    pub struct OsThread;

    impl OsThread {
        pub fn current() -> Self {
            Self
        }
    }

    pub struct ThreadEnd(fn());

    impl ThreadEnd {
        pub const fn new(callback: fn()) -> Self {
            Self(callback)
        }

        pub fn arm(&self) {
            AT_THREAD_END.get_or_init(|| self.0);
        }
    }

    pub fn end_thread() {
        AT_THREAD_END.wait()();
    }
}
