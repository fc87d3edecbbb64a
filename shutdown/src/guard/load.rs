//! When, and in which process, the library was loaded.

use std::sync::OnceLock;
use std::time::SystemTime;

static LOADED: OnceLock<(u32, SystemTime)> = OnceLock::new();

#[cfg_attr(not(any(windows, all(target_os = "linux", target_env = "gnu"))), allow(dead_code))]
pub(super) fn record() {
    LOADED.get_or_init(|| (std::process::id(), SystemTime::now()));
}

/// Whether another process loaded it, and this one is a descendant by `fork`.
pub(super) fn was_in_another_process() -> bool {
    LOADED.get().is_some_and(|&(pid, _)| pid != std::process::id())
}

pub(super) fn time() -> Option<SystemTime> {
    LOADED.get().map(|&(_, time)| time)
}
