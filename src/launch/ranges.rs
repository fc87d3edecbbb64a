//! Buffers and ranges as arguments.
//!
//! OpenCL has no pointers into a buffer. A range that starts further in is passed as a sub-buffer,
//! or where there can be none, as a copy.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{ACTION, Uses};
use crate::backend::{At, RawArg};
use crate::device::shared::Shared;
use crate::memory::region::{Operand, Region};
use crate::queue::QueueNode;
use crate::track::Access;
use crate::{Buffer, Error, Queue, Result, Slice, SliceMut};

impl Operand<'_> {
    /// What the driver is given for it, or `None` if it must be copied.
    #[inline(always)]
    pub(crate) fn argument(&self) -> Result<Option<RawArg>> {
        match self.start() {
            None => Ok(Some(RawArg::Memory(0, None))),
            Some(start) if start.offset == 0 => {
                let node = NonZeroU64::new(self.region.handle.id().number());
                Ok(Some(RawArg::Memory(start.memory.value(), node)))
            }
            Some(start) => Ok(self.inner_range(start)?.map(|raw| RawArg::Memory(raw, None))),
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

/// Starts a kernel with these arguments, and the buffers among them.
type Start<'a> = &'a dyn Fn(&[RawArg], &Uses<'_>) -> Result<()>;

impl Queue {
    /// Runs `launch` with a copy in place of each operand whose argument is still a `Local`, and
    /// then copies back those that it may write. Like any buffer, a copy is released after its work.
    #[cold]
    pub(super) fn with_copies(
        &self,
        queue: &QueueNode,
        args: &mut [RawArg],
        operands: &[Option<Operand<'_>>],
        launch: Start<'_>,
    ) -> Result<Option<Warning>> {
        let mut copies = Vec::new();
        for (position, operand) in operands.iter().enumerate() {
            if let (RawArg::Local(_), Some(Operand { region, .. })) = (args[position], operand) {
                let fill =
                    |copy: &mut Buffer<u8>| self.copy_bytes(*region, SliceMut::from(copy).region());
                copies.push((position, *region, self.alloc_with(region.bytes, fill)?));
            }
        }

        let mut regions: Vec<_> = operands.iter().map(|it| Some(it.as_ref()?.region)).collect();
        for (position, original, copy) in &copies {
            regions[*position] = Some(Slice::from(copy).region(original.access));
        }
        let mut operands = Vec::new();
        for (arg, region) in args.iter_mut().zip(regions) {
            let operand = region.map(|region| region.enter(queue, ACTION)).transpose()?;
            if let (RawArg::Local(_), Some(operand)) = (*arg, &operand) {
                *arg = operand.argument()?.expect("a whole buffer is never copied");
            }
            operands.push(operand);
        }
        launch(args, &Vec::from_iter(operands.iter().map(|it| it.as_ref().map(Operand::usage))))?;

        for (_, original, copy) in &copies {
            if original.access == Access::Write {
                self.copy_bytes(Slice::from(copy).region(Access::Read), *original)?;
            }
        }
        Ok(copies.first().and_then(|(_, region, _)| Warning::once(&queue.shared, *region)))
    }
}
