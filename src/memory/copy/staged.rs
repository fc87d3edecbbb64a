//! Writes that do not wait, because the data first goes to pinned memory of the context's own.

use std::thread;
use std::time::Duration;

use crate::Result;
use crate::device::reclaim;
use crate::memory::region::Region;
use crate::queue::QueueNode;
use crate::track::{Access, CHUNK_BYTES, Shortage, Stretch};

/// Copying one chunk takes about this long.
const PAUSE: Duration = Duration::from_micros(100);

impl QueueNode {
    /// Starts to write `to`, piece by piece, while the host goes on to the next piece.
    ///
    /// `produce` is given a piece's offset in `to`, a place for its bytes, and their number.
    pub(crate) fn write_staged(
        &self,
        to: Region<'_>,
        action: &'static str,
        mut produce: impl FnMut(usize, *mut u8, usize) -> Result<()>,
    ) -> Result<()> {
        let mut target = to.enter(self, action)?;
        for done in (0..to.bytes).step_by(CHUNK_BYTES) {
            let bytes = CHUNK_BYTES.min(to.bytes - done);
            let stretch = self.reserve(bytes, action)?;
            produce(done, stretch.as_ptr(), bytes)?;

            target.region = Region { offset: to.offset + done, bytes, ..to };
            let Some(start) = target.start() else { break };
            let uses = [target.usage(), (stretch.usage(), Access::Read)];
            // SAFETY: the piece is in bounds on both sides, and the chunk's usage keeps the
            // stretch from being written or freed until the copy has ended.
            let copy = self.submit(action, uses, |driver, queue| unsafe {
                driver.write(queue, stretch.as_ptr(), start, bytes)
            })?;
            if let Some(copy) = copy {
                self.shared.driver.discard_event(copy);
            }
        }
        Ok(())
    }

    fn reserve(&self, bytes: usize, action: &'static str) -> Result<Stretch> {
        let shared = &self.shared;
        loop {
            match shared.staging.reserve(&shared.timelines, bytes) {
                Ok(stretch) => return Ok(stretch),
                Err(Shortage::NeedsChunk) => {
                    let alloc = |_| shared.call(action, |driver| driver.alloc_pinned(CHUNK_BYTES));
                    shared.staging.add(reclaim::with_retry(
                        shared,
                        action,
                        CHUNK_BYTES,
                        true,
                        alloc,
                    )?);
                }
                Err(Shortage::AllBusy) => {
                    // The chunks' own polls keep no error, so this is what notices a fault.
                    shared.call(action, |_| self.timeline.poll(self.timeline.end()))?;
                    thread::sleep(PAUSE);
                }
            }
        }
    }
}
