//! The OpenCL sub-buffers of one buffer, which last as long as it does.
//!
//! Drivers link a sub-buffer to its parent, and commands on the parent follow those links. So a
//! sub-buffer is in use whenever its parent is, and the end of its own work proves nothing. The
//! one moment at which no thread and no queue can reach the parent is the parent's own release.
//! Until then each sub-buffer is kept, and serves its range again.

use std::collections::HashMap;
use std::sync::Mutex;

use once_cell::race::OnceBox;

use super::lock;
use crate::backend::{At, Driver, RawMemory, Result};

/// This bounds the memory that a buffer's sub-buffers take. Further ranges are copied.
const MOST: usize = 1024;

/// By offset and length. A buffer that has none allocates nothing.
#[derive(Default)]
pub(crate) struct SubBuffers(OnceBox<Mutex<HashMap<(usize, usize), RawMemory>>>);

impl SubBuffers {
    /// The handle for `bytes` from `start` on, or `None` if that range must be copied.
    pub(crate) fn get(
        &self,
        driver: &dyn Driver,
        start: At,
        bytes: usize,
    ) -> Result<Option<usize>> {
        let mut made = lock(self.0.get_or_init(Box::default));
        let range = (start.offset, bytes);
        if made.len() < MOST
            && !made.contains_key(&range)
            && let Some(new) = driver.new_sub_buffer(start, bytes)?
        {
            made.insert(range, new);
        }
        Ok(made.get(&range).map(RawMemory::value))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.get().is_none_or(|made| lock(made).is_empty())
    }

    /// Releases them all, and returns the first failure. The buffer's work must have ended.
    pub(crate) fn release(self, driver: &dyn Driver) -> Result<()> {
        let Some(made) = self.0.get() else { return Ok(()) };
        let mut outcome = Ok(());
        for (_, sub_buffer) in lock(made).drain() {
            outcome = outcome.and(driver.free(sub_buffer));
        }
        outcome
    }
}
