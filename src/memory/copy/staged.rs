//! Writes that do not wait, because the data first goes to pinned memory of the context's own.

use std::thread;
use std::time::Duration;

use crate::backend::{self, At, Direction, Host, HostKind, Started};
use crate::device::reclaim;
use crate::memory::region::{Operand, Region};
use crate::queue::QueueNode;
use crate::track::{Access, CHUNK_BYTES, Shortage, Stretch, Turns};
use crate::{Plain, Result};

/// Copying one chunk takes about this long.
const PAUSE: Duration = Duration::from_micros(100);

/// A box within a larger one. The first axis counts bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Piece {
    pub(crate) origin: [usize; 3],
    pub(crate) size: [usize; 3],
}

/// Cuts a box into pieces of `most` bytes or fewer, each of which is one range if it has no gaps.
fn pieces(size: [usize; 3], most: usize) -> impl Iterator<Item = Piece> {
    let [width, height, _] = size.map(|size| size.max(1));
    let steps = [most, most / width, most / width / height].map(|step| step.max(1));
    let first = Some([0; 3]).filter(|_| !size.contains(&0));
    let origins = std::iter::successors(first, move |&origin| {
        let axis = (0..3).find(|&axis| size[axis] - origin[axis] > steps[axis])?;
        let mut next = origin;
        next[..axis].fill(0);
        next[axis] += steps[axis];
        Some(next)
    });
    origins.map(move |origin| Piece {
        origin,
        size: std::array::from_fn(|axis| steps[axis].min(size[axis] - origin[axis])),
    })
}

impl QueueNode {
    /// Starts to write a range, while the host goes on to its next piece.
    ///
    /// `produce` is given a piece's offset, a place for its bytes, and their number.
    pub(crate) fn write_staged(
        &self,
        to: Region<'_>,
        action: &'static str,
        produce: impl FnMut(usize, *mut u8, usize) -> Result<()>,
    ) -> Result<()> {
        let target = to.enter(self, action)?;
        let Some(start) = target.start() else { return Ok(()) };
        self.write_box(&target, [to.bytes, 1, 1], action, produce, |host, piece| {
            let at = At { offset: start.offset + piece.origin[0], ..start };
            // SAFETY: the piece is within the region, and the host's side is the copy's alone.
            unsafe { self.shared.driver.copy_host(&self.raw, host, at, piece.size[0]) }
        })
    }

    /// As [`Self::write_staged`], for a box of `size` in `target`. `enqueue` starts the copy of a
    /// piece, from memory that is neither written nor freed until that has ended.
    pub(crate) fn write_box(
        &self,
        target: &Operand<'_>,
        size: [usize; 3],
        action: &'static str,
        mut produce: impl FnMut(usize, *mut u8, usize) -> Result<()>,
        enqueue: impl Fn(Host, Piece) -> backend::Result<Started>,
    ) -> Result<()> {
        let _turns = Turns::take(&[target.usage()]);
        let mut done = 0;
        for piece in pieces(size, CHUNK_BYTES) {
            let bytes = piece.size.iter().product();
            let stretch = self.reserve(bytes, action)?;
            produce(done, stretch.as_ptr(), bytes)?;
            let host =
                Host { start: stretch.as_ptr(), direction: Direction::In, kind: HostKind::Staging };
            let uses = [target.usage(), (stretch.usage(), Access::Read)];
            self.submit(action, &uses, |_, _| enqueue(host, piece))?;
            done += bytes;
        }
        Ok(())
    }

    fn reserve(&self, bytes: usize, action: &'static str) -> Result<Stretch> {
        let shared = &self.shared;
        loop {
            match shared.staging.reserve(&shared.timelines, &self.timeline, bytes) {
                Ok(stretch) => return Ok(stretch),
                Err(Shortage::NeedsChunk) => {
                    let alloc = |_| shared.call(action, |driver| driver.alloc_pinned(CHUNK_BYTES));
                    shared.staging.add(
                        &self.timeline,
                        reclaim::with_retry(shared, action, CHUNK_BYTES, true, alloc)?,
                    );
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

/// What produces the pieces of `data`, for a write of as many bytes as that has.
pub(crate) fn bytes_of<T: Plain>(data: &[T]) -> impl FnMut(usize, *mut u8, usize) -> Result<()> {
    |offset, piece, bytes| {
        assert!(offset + bytes <= size_of_val(data), "the caller has compared the lengths");
        // SAFETY: the bytes are within the slice, and the piece has room for them.
        unsafe { piece.copy_from_nonoverlapping(data.as_ptr().cast::<u8>().add(offset), bytes) };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_cover_a_box_in_the_order_of_its_bytes() {
        for (size, most) in [[5, 4, 3], [1, 1, 1], [7, 1, 2], [3, 0, 2]]
            .into_iter()
            .flat_map(|size| (1..70).map(move |most| (size, most)))
        {
            let mut bytes = Vec::new();
            for Piece { origin, size: own } in pieces(size, most) {
                assert!(own.iter().product::<usize>() <= most);
                let along = |axis: usize| origin[axis]..origin[axis] + own[axis];
                let rows = along(2).flat_map(|z| along(1).map(move |y| z * size[1] + y));
                bytes.extend(rows.flat_map(|row| along(0).map(move |x| row * size[0] + x)));
            }
            assert_eq!(bytes, Vec::from_iter(0..size.iter().product()), "{size:?} by {most}");
        }
    }
}
