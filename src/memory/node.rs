//! The node of a buffer, an image or a sampler: where its memory comes from, and where it goes.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lastcall_shutdown::{Drain, Failure, Handle, NodeId, NodeSpec, Resource};

use crate::backend::{Allocation, At, ImageMemory, RawMemory, Sampling};
use crate::base::handle;
use crate::device::owner::Owner;
use crate::device::reclaim;
use crate::device::shared::Shared;
use crate::queue::QueueNode;
use crate::track::{Access, Block, Eviction};
use crate::{Error, Result};

pub(crate) struct MemoryNode {
    pub(crate) shared: Arc<Shared>,
    /// It leaves only in a release. Recordings share it, and they are released first.
    block: Option<Arc<Block>>,
    pub(crate) origin: Origin,
    /// A recording may use all that the buffer had then, and knows only this node's usage.
    pub(crate) was_recorded: AtomicBool,
    /// Some of the allocation may be in other hands: it has had parts or halves.
    pub(crate) is_divided: AtomicBool,
}

/// Where the memory came from, and so how it is released.
pub(crate) enum Origin {
    /// The cache, or the driver's usual allocator.
    Device,
    Host(Owner),
    /// With its address.
    Unified(Box<dyn Allocation>, usize),
    Exportable(Box<dyn Allocation>),
    /// Another process's.
    Opened(Box<dyn Allocation>),
    Image(Box<dyn ImageMemory>),
    Sampler(Sampling, Option<Box<dyn Allocation>>),
    /// A variable of the program that is the node's parent.
    Global,
    Part(Box<Whole>),
}

/// The buffer that a part was split off, whose node is the part's parent.
#[derive(Clone)]
pub(crate) struct Whole {
    id: NodeId,
    block: Arc<Block>,
    unified_address: Option<usize>,
    is_borrowed: bool,
}

impl Origin {
    #[inline]
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Image(_) => "image",
            Self::Sampler(..) => "sampler",
            _ => "buffer",
        }
    }

    pub(crate) fn allocation(&self) -> Option<&dyn Allocation> {
        match self {
            Self::Unified(it, _) | Self::Exportable(it) | Self::Opened(it) => Some(&**it),
            Self::Image(image) => Some(&**image),
            Self::Sampler(_, sampler) => sampler.as_deref(),
            Self::Device | Self::Host(_) | Self::Global | Self::Part(_) => None,
        }
    }
}

impl MemoryNode {
    #[inline]
    pub(crate) fn new(shared: &Arc<Shared>, block: Arc<Block>, origin: Origin) -> Self {
        let was_recorded = AtomicBool::new(false);
        let is_divided = AtomicBool::new(matches!(origin, Origin::Part(_)));
        Self { shared: shared.clone(), block: Some(block), origin, was_recorded, is_divided }
    }

    /// Puts an object that has its own release in the graph. The caller holds a pass in the context.
    pub(crate) fn insert_special(
        shared: &Arc<Shared>,
        spec: NodeSpec,
        origin: Origin,
        action: &'static str,
    ) -> Result<Handle<Self>> {
        let block = Arc::new(Block::new(origin.allocation().map(Allocation::raw)));
        // CUDA waits for the whole device when it frees such memory.
        let spec = shared.adopt(spec).slow();
        handle::insert(&shared.graph, spec, Self::new(shared, block, origin), action)
    }

    /// A node for the same memory with a usage of its own, and its parent. `id` is this node's.
    pub(crate) fn fork(&self, id: NodeId) -> (Self, NodeId) {
        self.is_divided.store(true, Relaxed);
        let block = self.block();
        let whole = match &self.origin {
            Origin::Part(whole) => whole.clone(),
            _ => Box::new(Whole {
                id,
                block: block.clone(),
                unified_address: self.unified_address(),
                is_borrowed: self.is_borrowed(),
            }),
        };
        let raw = block.raw.as_ref().map(RawMemory::alias);
        let part = Arc::new(Block { usage: block.usage.fork(), ..Block::new(raw) });
        let parent = whole.id;
        (Self::new(&self.shared, part, Origin::Part(whole)), parent)
    }

    /// The block that owns the memory, and so its sub-buffers.
    pub(crate) fn whole_block(&self) -> &Block {
        match &self.origin {
            Origin::Part(whole) => &whole.block,
            _ => self.block(),
        }
    }

    /// Where the allocation starts, if it is unified memory.
    #[inline]
    pub(crate) fn unified_address(&self) -> Option<usize> {
        match &self.origin {
            Origin::Unified(_, address) => Some(*address),
            Origin::Part(whole) => whole.unified_address,
            _ => None,
        }
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        match &self.origin {
            Origin::Part(whole) => whole.is_borrowed,
            origin => matches!(origin, Origin::Host(_)),
        }
    }

    #[inline]
    pub(crate) fn block(&self) -> &Arc<Block> {
        self.block.as_ref().expect("a buffer has its block until it is released")
    }

    pub(crate) fn start(&self) -> Option<At<'_>> {
        self.block().raw.as_ref().map(|memory| At { memory, offset: 0 })
    }

    /// Finds memory for use on `queue`. It takes no more than `bytes` unless it `may_round_up`.
    #[inline]
    pub(crate) fn allocate(
        queue: &QueueNode,
        bytes: usize,
        may_round_up: bool,
        action: &'static str,
    ) -> Result<Self> {
        let shared = &queue.shared;
        let fits = |&class: &usize| may_round_up && class as u64 <= shared.device.max_allocation;
        let class = shared.cache.class_of(bytes).filter(fits);
        let cached =
            class.and_then(|class| shared.cache.take(&shared.timelines, &queue.timeline, class));
        let block = match cached {
            Some(block) => block,
            None => new_block(queue, bytes, class, action)?,
        };
        Ok(Self::new(shared, block, Origin::Device))
    }

    /// Puts what [`Self::allocate`] returned in the graph, under the same pass.
    #[inline]
    pub(crate) fn insert(
        self,
        spec: NodeSpec,
        shared: &Shared,
        action: &'static str,
    ) -> Result<Handle<Self>> {
        shared.graph.insert(shared.adopt(spec), self).map_err(|refused| {
            // Work may be using the block, so it is left for the context's release.
            if let Some(block) = refused.resource.block {
                shared.cache.restore(block);
            }
            Error::refused(action, refused.refusal)
        })
    }

    /// Frees the memory in its queue's order, if no other queue has used it.
    fn free_in_order(&mut self) -> bool {
        let Some(block) = self.block.as_mut().and_then(Arc::get_mut) else { return false };
        let Some(home) = block.home.filter(|&home| block.usage.is_confined_to(home)) else {
            return false;
        };
        let Some(raw) = block.raw.take() else { return false };
        block.raw = self.shared.timelines.get(home).try_free(raw).err();
        block.raw.is_none()
    }
}

fn new_block(
    queue: &QueueNode,
    bytes: usize,
    class: Option<usize>,
    action: &'static str,
) -> Result<Arc<Block>> {
    let shared = &queue.shared;
    if bytes == 0 {
        return Ok(Arc::new(Block::new(None)));
    }
    if class.is_some() && shared.cache.take_overflow() {
        reclaim::evict(shared, Eviction::Unwanted);
    }
    queue.prepare(action, &[])?;
    let raw = shared.call(action, |driver| driver.alloc(&queue.raw, class.unwrap_or(bytes)))?;
    let block = Block { home: Some(queue.timeline.number), class, ..Block::new(Some(raw)) };
    let block = Arc::new(block);
    // With a cache, new blocks are rare, and each may as well show first whether it crosses.
    if shared.timelines.has_several() && shared.cache.limit() > 0 {
        block.usage.expect_crossing();
        queue.timeline.turn_to(block.usage.run_key());
    }
    if shared.driver.ordered_memory().is_some() {
        queue.note(1, &[(&block.usage, Access::Write)]);
    }
    Ok(block)
}

impl Resource for MemoryNode {
    fn drain(&self) -> Result<Drain, Failure> {
        self.shared.drain(&self.block().usage)
    }

    fn release(self) -> Result<(), Failure> {
        let Some(block) = self.block else { return Ok(()) };
        let block = handle::unshare(block)?;
        let driver = &*self.shared.driver;
        let allocation = match self.origin {
            Origin::Device => return self.shared.released(block.free(driver)),
            Origin::Host(owner) => return owner.release_or(&self.shared, |_| Ok(())),
            Origin::Global | Origin::Part(_) | Origin::Sampler(_, None) => return Ok(()),
            Origin::Unified(it, _) | Origin::Exportable(it) | Origin::Opened(it) => it,
            Origin::Sampler(_, Some(sampler)) => sampler,
            Origin::Image(image) => image,
        };
        // A sub-buffer that could not be released may still use the memory.
        self.shared.released(block.sub_buffers.release(driver).and_then(|()| allocation.release()))
    }

    #[inline]
    fn release_in_place(&mut self) -> bool {
        self.block = self.block.take().and_then(|block| self.shared.cache.put(block).err());
        self.block.is_none() || self.free_in_order()
    }
}
