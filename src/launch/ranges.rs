//! Buffers and ranges as arguments. OpenCL needs another object for a range that starts further in.

use std::num::NonZeroU64;

use lastcall_shutdown::NodeSpec;

use super::ACTION;
use crate::backend::{At, RawArg, View};
use crate::buffer::{MemoryNode, Region};
use crate::interop::Owner;
use crate::queue::QueueNode;
use crate::work::{Access, Usage};
use crate::{Buffer, Queue, Result, Slice, SliceMut, handle};

/// A sub-buffer for a range, or a copy of it. Like any buffer it is released after its work.
pub(super) struct StandIn<'a> {
    buffer: Buffer<u8>,
    copy_back: Option<Region<'a>>,
}

impl Queue {
    /// What the driver is given for `region`, which lies in `memory`.
    #[inline(always)]
    pub(super) fn raw_region<'a>(
        &self,
        queue: &QueueNode,
        memory: &MemoryNode,
        region: Region<'a>,
        stand_ins: &mut Option<Vec<StandIn<'a>>>,
    ) -> Result<RawArg> {
        match region.start(memory) {
            None => Ok(RawArg::Memory(0, None)),
            Some(start) if start.offset == 0 => {
                let node = NonZeroU64::new(region.handle.id().number());
                Ok(RawArg::Memory(start.memory.value(), node))
            }
            Some(start) => {
                let address =
                    self.stand_in(queue, start, region, stand_ins.get_or_insert_default());
                address.map(|address| RawArg::Memory(address, None))
            }
        }
    }

    /// Finds what a kernel can be given for a range that starts inside its buffer.
    #[cold]
    fn stand_in<'a>(
        &self,
        queue: &QueueNode,
        start: At<'_>,
        region: Region<'a>,
        stand_ins: &mut Vec<StandIn<'a>>,
    ) -> Result<usize> {
        let shared = &queue.shared;
        let stand_in = match shared
            .call(ACTION, |driver| driver.view(start.memory, start.offset, region.bytes))?
        {
            View::Address(address) => return Ok(address),
            View::Object(raw) => {
                let usage = Usage::written_by(queue.lane);
                let node = MemoryNode {
                    shared: shared.clone(),
                    raw: Some(raw),
                    usage,
                    owner: Owner::none(),
                };
                let spec = NodeSpec::new("sub-buffer").parent(region.handle.id());
                let handle = handle::insert(self.handle.graph(), spec, node, ACTION)?;
                StandIn { buffer: Buffer::from_handle(handle, region.bytes), copy_back: None }
            }
            View::Misaligned => {
                let copy_out =
                    |copy: &mut Buffer<u8>| self.copy_bytes(region, SliceMut::from(copy).region());
                let copy_back = (region.access == Access::Write).then_some(region);
                StandIn { buffer: self.alloc_with(region.bytes, copy_out)?, copy_back }
            }
        };
        let address = handle::enter(&stand_in.buffer.handle, ACTION)?
            .raw
            .as_ref()
            .map_or(0, |raw| raw.value());
        stand_ins.push(stand_in);
        Ok(address)
    }

    /// Runs `launch` with a pass on each stand-in, and then copies back those that it may write.
    #[cold]
    pub(super) fn with_stand_ins(
        &self,
        stand_ins: &[StandIn<'_>],
        launch: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let passes = stand_ins.iter().map(|it| handle::enter(&it.buffer.handle, ACTION));
        let _passes = passes.collect::<Result<Vec<_>>>()?;
        launch()?;
        for StandIn { buffer, copy_back } in stand_ins {
            if let Some(original) = *copy_back {
                self.copy_bytes(Slice::from(buffer).region(Access::Read), original)?;
            }
        }
        Ok(())
    }
}
