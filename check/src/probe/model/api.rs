//! An API, and what has become of it in this process.

use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::objects::Objects;
use super::widths::Widths;
use crate::probe::lock::{Guard, lock};

/// A family of driver calls. Each is a static in its own folder, known by its address.
pub struct Api {
    pub name: &'static str,
    /// The functions that can be redirected.
    pub widths: Widths,
    /// A compiler is none. It still works after a fork, and its calls of a driver are like a program's.
    pub is_driver: bool,
    /// The status by which a query says that work is unfinished, which is no error.
    pub not_ready_code: Option<i32>,
    /// Whether this process, or the one it was forked from, has called it.
    pub is_started: Flag,
    /// Whether it was started before a fork, and so belongs to another process. Its locks may then be
    /// held for good.
    pub is_inherited: Flag,
    /// Whether its vendor's exit handlers have begun.
    pub is_ending: Flag,
    objects: Mutex<Objects>,
}

impl Api {
    /// `widths` is the text of the API's `widths.txt`.
    pub const fn driver(
        name: &'static str,
        widths: &'static str,
        not_ready_code: Option<i32>,
    ) -> Self {
        Self {
            name,
            widths: Widths::new(widths),
            is_driver: true,
            not_ready_code,
            is_started: Flag::new(),
            is_inherited: Flag::new(),
            is_ending: Flag::new(),
            objects: Mutex::new(Objects::new(name)),
        }
    }

    pub const fn compiler(name: &'static str, widths: &'static str) -> Self {
        let mut api = Self::driver(name, widths, None);
        api.is_driver = false;
        api
    }

    /// The program's objects. They are followed only if there is a ledger.
    pub fn objects(&self) -> Guard<'_, Objects> {
        lock(&self.objects)
    }

    /// A number for it, which is not zero.
    pub fn id(&self) -> u64 {
        ptr::from_ref(self).addr() as u64
    }
}

impl PartialEq for Api {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}

/// Is raised once, and for good.
#[derive(Default)]
pub struct Flag(AtomicBool);

impl Flag {
    const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    #[inline]
    pub fn get(&self) -> bool {
        self.0.load(Relaxed)
    }

    /// Returns whether it was down.
    #[inline]
    pub fn raise(&self) -> bool {
        !self.get() && !self.0.swap(true, Relaxed)
    }
}
