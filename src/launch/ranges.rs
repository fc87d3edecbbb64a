//! Buffers and ranges as arguments.
//!
//! OpenCL has no pointers into a buffer. A range that starts further in is passed as a sub-buffer,
//! or where there can be none, as a copy. No kernel can tell that from the range itself: it stays
//! within its arguments' bounds, only unified memory has pointers that lead into it by another way,
//! and the launch with its copies is one use of the buffer.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;

use super::check::ACTION;
use crate::backend::{self, At, Class, DriverError, RawArg};
use crate::device::reclaim;
use crate::device::shared::Shared;
use crate::memory::region::{Operand, Region};
use crate::queue::QueueNode;
use crate::track::{Access, Use};
use crate::{Error, Queue, Result, Slice};

impl Operand<'_> {
    /// What the driver is given for it, or `None` if it must be copied.
    #[inline(always)]
    pub(crate) fn argument(&self) -> Result<Option<RawArg>> {
        let Some(start) = self.start() else { return Ok(Some(RawArg::Memory(0, None))) };
        match self.memory.unified_address() {
            Some(address) => Ok(Some(RawArg::Unified(address + start.offset))),
            None if start.offset == 0 => {
                let node = NonZeroU64::new(self.region.handle.id().number());
                Ok(Some(RawArg::Memory(start.memory.value(), node)))
            }
            None => Ok(self.inner_range(start)?.map(|raw| RawArg::Memory(raw, None))),
        }
    }

    fn inner_range(&self, start: At<'_>) -> Result<Option<usize>> {
        let shared = &self.memory.shared;
        if let Some(address) = shared.driver.address(start) {
            return Ok(Some(address));
        }
        let bytes = self.region.bytes;
        let sub_buffers = &self.memory.whole_block().sub_buffers;
        // The host may use its own memory at any moment, so none is safe to release a sub-buffer.
        if !self.memory.is_borrowed()
            && let Some(raw) =
                shared.call(ACTION, |driver| sub_buffers.get(driver, start, bytes))?
        {
            return Ok(Some(raw));
        }
        if bytes > shared.slice_copy_limit.load(Relaxed) {
            let reason = explain_copy(shared, self.region);
            return Err(Error::invalid(
                ACTION,
                format!("{reason}; that is over `Limit::SliceCopyBytes`"),
            ));
        }
        Ok(None)
    }
}

fn explain_copy(shared: &Shared, region: Region<'_>) -> String {
    let Region { offset, bytes, .. } = region;
    let cause = match shared.device.slice_alignment {
        None => "its driver has no sound sub-buffers".into(),
        Some(step) if !offset.is_multiple_of(step) => format!("that is no multiple of {step}"),
        Some(_) => "its buffer is borrowed, or has had too many different slices".into(),
    };
    format!(
        "on {}, a slice of {bytes} bytes at byte {offset} must be copied for each launch, since {cause}",
        shared.device
    )
}

/// What to log about a range that is copied, if it is the context's first.
pub(crate) struct Warning(String);

impl Warning {
    pub(crate) fn once(shared: &Shared, region: Region<'_>) -> Option<Self> {
        let is_first = !shared.has_copied_a_slice.swap(true, Relaxed);
        is_first.then(|| Self(explain_copy(shared, region)))
    }

    /// A logger may block, and shutdown must not wait for that. So the caller holds no pass.
    #[cold]
    pub(crate) fn log(self) {
        log::warn!(target: "lastcall", "{}; see `Device::slice_alignment`", self.0);
    }
}

/// A range, and the copy of it that a kernel is given.
pub(super) struct Copied<'a> {
    range: At<'a>,
    copy: At<'a>,
    region: Region<'a>,
}

/// Fills the copies, runs `launch`, and copies back those that it may write.
///
/// # Safety
///
/// The caller holds a pass on all their buffers, and has ordered the queue for them.
#[cold]
pub(super) unsafe fn between_copies(
    queue: &QueueNode,
    copies: &[Copied<'_>],
    launch: &dyn Fn() -> backend::Result<()>,
) -> backend::Result<()> {
    // SAFETY: a range and its copy are equally long, and of two allocations.
    let copy = |from, to, bytes| unsafe { queue.shared.driver.copy(&queue.raw, from, to, bytes) };
    copies.iter().try_for_each(|it| copy(it.range, it.copy, it.region.bytes))?;
    launch()?;
    let mut written = copies.iter().filter(|it| it.region.access == Access::Write);
    written.try_for_each(|it| copy(it.copy, it.range, it.region.bytes)).map_err(|error| {
        // After a shortage the launch is tried again, and this one's kernel has started.
        let class = if error.class == Class::OutOfMemory { Class::Other } else { error.class };
        DriverError { class, ..error }
    })
}

/// Starts a kernel with these arguments, the buffers among them, and the ranges that are copied.
type Start<'a> = &'a dyn Fn(&[RawArg], &[Use<'_>], &[Copied<'_>]) -> Result<()>;

impl Queue {
    /// Runs `launch` with a copy in place of each operand whose argument is still a `Local`. Like
    /// any buffer, a copy is released after its work.
    #[cold]
    pub(super) fn with_copies(
        &self,
        queue: &QueueNode,
        args: &[RawArg],
        operands: &[Option<Operand<'_>>],
        launch: Start<'_>,
    ) -> Result<Option<Warning>> {
        let is_copied = |&position: &usize| matches!(args[position], RawArg::Local(_));
        let ranges = (0..args.len()).filter(is_copied);
        let ranges = Vec::from_iter(ranges.filter_map(|at| Some((at, operands[at].as_ref()?))));
        let bytes = ranges.iter().map(|(_, range)| range.region.bytes).sum();

        // A driver may allocate only at the first use. If that fails, the kernel has not started.
        reclaim::with_retry(&queue.shared, ACTION, bytes, false, |_| {
            let buffers =
                ranges.iter().map(|(_, range)| self.alloc_uninit::<u8>(range.region.bytes));
            let buffers = buffers.collect::<Result<Vec<_>>>()?;
            let copies =
                buffers.iter().map(|it| Slice::from(it).region(Access::Write).enter(queue, ACTION));
            let copies = copies.collect::<Result<Vec<_>>>()?;

            let mut args = args.to_vec();
            let mut copied = Vec::new();
            for (&(position, range), copy) in ranges.iter().zip(&copies) {
                args[position] = copy.argument()?.expect("a whole buffer is never copied");
                let starts = range.start().zip(copy.start());
                copied.extend(starts.map(|(start, copy)| Copied {
                    range: start,
                    copy,
                    region: range.region,
                }));
            }
            let uses = operands.iter().flatten().chain(&copies).map(Operand::usage);
            launch(&args, &Vec::from_iter(uses), &copied)
        })?;
        Ok(ranges.first().and_then(|(_, range)| Warning::once(&queue.shared, range.region)))
    }
}
