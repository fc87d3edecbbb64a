//! The bytes of a buffer that one command uses.

use lastcall_shutdown::{Handle, Pass};

use crate::Result;
use crate::backend::At;
use crate::base::handle;
use crate::device::shared::Shared;
use crate::memory::node::MemoryNode;
use crate::queue::QueueNode;
use crate::track::{Access, Use};

/// Bytes of a buffer that are in bounds, and what is done to them.
#[derive(Clone, Copy)]
pub(crate) struct Region<'a> {
    pub(crate) handle: &'a Handle<MemoryNode>,
    pub(crate) offset: usize,
    pub(crate) bytes: usize,
    pub(crate) access: Access,
}

impl<'a> Region<'a> {
    /// Takes a pass on the buffer, for a command of `queue`.
    #[inline(always)]
    pub(crate) fn enter(&self, queue: &QueueNode, action: &'static str) -> Result<Operand<'a>> {
        self.enter_in(&queue.shared, action)
    }

    /// Takes a pass on the buffer, which must be in this context.
    #[inline(always)]
    pub(crate) fn enter_in(&self, context: &Shared, action: &'static str) -> Result<Operand<'a>> {
        let memory = handle::enter(self.handle, action)?;
        // Only the error needs the kind, and a launch should not pay for finding it.
        if !std::ptr::eq(context, &*memory.shared) {
            context.expect_own(&memory.shared, self.handle, memory.origin.kind(), action)?;
        }
        Ok(Operand { memory, region: *self })
    }
}

/// A region whose buffer is under a pass.
pub(crate) struct Operand<'a> {
    pub(crate) memory: Pass<'a, MemoryNode>,
    pub(crate) region: Region<'a>,
}

impl Operand<'_> {
    /// Where the bytes start, or `None` if there are none.
    #[inline(always)]
    pub(crate) fn start(&self) -> Option<At<'_>> {
        let memory = self.memory.block().raw.as_ref().filter(|_| self.region.bytes > 0)?;
        Some(At { memory, offset: self.region.offset })
    }

    #[inline]
    pub(crate) fn usage(&self) -> Use<'_> {
        (&self.memory.block().usage, self.region.access)
    }
}
