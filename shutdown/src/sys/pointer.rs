//! The atomic pointer of `fork`. The loom models put their own in its place.

pub(super) use std::sync::atomic::AtomicPtr;
