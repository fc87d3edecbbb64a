//! Remembers which of the loaded libraries are a front, or a vendor's.

mod extent;

use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use self::extent::Extent;
use super::api::Api;
use super::interface::Front;

/// Any thread reads them without a lock. They are written only under the dynamic linker's.
/// PoCL loads a library for each kernel. Those that find no room have no exit handler to miss.
static ROWS: [Row; 512] = [const { Row::free() }; _];
static ROWS_USED: AtomicUsize = AtomicUsize::new(0);

struct Row {
    /// Empty in a free row.
    extent: Extent,
    identity: AtomicU64,
    api: AtomicPtr<Api>,
    is_embedded: AtomicBool,
    is_pinned: AtomicBool,
}

impl Row {
    const fn free() -> Self {
        Self {
            extent: Extent::empty(),
            identity: AtomicU64::new(0),
            api: AtomicPtr::new(ptr::null_mut()),
            is_embedded: AtomicBool::new(false),
            is_pinned: AtomicBool::new(false),
        }
    }

    fn used() -> impl Iterator<Item = &'static Self> {
        ROWS[..ROWS_USED.load(Acquire)].iter().filter(|row| !row.extent.get().is_empty())
    }

    fn holding(address: usize) -> Option<&'static Self> {
        Self::used().find(|row| row.extent.get().contains(&address))
    }

    fn api(&self) -> Option<&'static Api> {
        // SAFETY: the pointer is null, or to a static.
        unsafe { self.api.load(Relaxed).as_ref() }
    }
}

/// Adds an image, unless it is listed. `identity` tells it from a later one at the same addresses.
pub fn add(extent: Range<usize>, identity: u64, api: &'static Api, front: Front) {
    if Row::holding(extent.start).is_none()
        && let Some(index) = ROWS.iter().position(|row| row.extent.get().is_empty())
    {
        let row = &ROWS[index];
        row.identity.store(identity, Relaxed);
        row.api.store(ptr::from_ref(api).cast_mut(), Relaxed);
        row.is_embedded.store(front == Front::Embedded, Relaxed);
        row.is_pinned.store(false, Relaxed);
        row.extent.fill(extent);
        ROWS_USED.fetch_max(index + 1, Release);
    }
}

/// Forgets the images whose identity is not among these, and gives `gone` the addresses of each.
pub fn keep_only(present: &[u64], gone: impl Fn(&Range<usize>)) {
    for row in Row::used().filter(|row| !present.contains(&row.identity.load(Relaxed))) {
        gone(&row.extent.get());
        row.extent.clear();
    }
}

/// The API whose vendor's image holds `address`.
pub fn vendor_of(address: usize) -> Option<&'static Api> {
    Row::holding(address).filter(|row| !row.is_embedded.load(Relaxed))?.api()
}

/// Keeps the library that holds `function` loaded for good, since the probe calls it at exit.
pub fn pin(function: usize) {
    if Row::holding(function).is_some_and(|row| !row.is_pinned.swap(true, Relaxed)) {
        lastcall_shutdown::pin_image(function);
    }
}

pub fn is_pinned(function: usize) -> bool {
    Row::holding(function).is_some_and(|row| row.is_pinned.load(Relaxed))
}
