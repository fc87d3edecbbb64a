//! Unified memory, and the host's view of a buffer.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use lastcall_shutdown::{NodeSpec, Pass, Resource, fork_generation};

use crate::backend::{self, At, Direction, Driver, Mappable};
use crate::base::plain::byte_len;
use crate::device::reclaim;
use crate::memory::node::{MemoryNode, Origin};
use crate::memory::region::{Operand, Region};
use crate::queue::QueueNode;
use crate::track::{Access, Use};
use crate::{Buffer, Error, Feature, Plain, Queue, Result, Slice, SliceMut};

const MAP: &str = "map a buffer";

impl Queue {
    /// Allocates `len` zeroed elements that have one address for the host and the device: CUDA's
    /// managed memory, or OpenCL's SVM. The host reaches them through [`map`](Self::map).
    ///
    /// They may hold pointers to each other. A kernel that follows one into another buffer must be
    /// given that buffer as an argument too.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] without [`Feature::UnifiedMemory`], and those of
    /// [`alloc_zeroed`](Self::alloc_zeroed). It never asks for more than the device's memory.
    #[track_caller]
    pub fn alloc_unified<T: Plain>(&self, len: usize) -> Result<Buffer<T>> {
        self.alloc_special(len, Feature::UnifiedMemory, "unified buffer", 1, |driver, bytes| {
            driver.alloc_unified(bytes).map(|(memory, address)| Origin::Unified(memory, address))
        })
    }

    /// It allocates and zeroes a multiple of `granularity` bytes.
    #[track_caller]
    pub(crate) fn alloc_special<T: Plain>(
        &self,
        len: usize,
        feature: Feature,
        kind: &'static str,
        granularity: usize,
        allocate: impl Fn(&dyn Driver, usize) -> backend::Result<Origin>,
    ) -> Result<Buffer<T>> {
        const ACTION: &str = "allocate a buffer";
        let queue = self.enter_uncaptured(ACTION)?;
        let (shared, bytes) = (&queue.shared, byte_len::<T>(len, ACTION)?);
        shared.require(feature, ACTION)?;
        shared.check_allocation(bytes, ACTION)?;
        if bytes == 0 {
            return self.alloc_uninit(len);
        }
        let bytes = bytes.next_multiple_of(granularity);
        let spec = NodeSpec::new(kind).bytes(bytes as u64);
        reclaim::with_retry(shared, ACTION, bytes, false, |_| {
            let origin = shared.call(ACTION, |driver| allocate(driver, bytes))?;
            let handle = MemoryNode::insert_special(shared, spec.clone(), origin, ACTION)?;
            let mut buffer = Buffer::from_handle(handle, len);
            self.fill_bytes(Region { bytes, ..SliceMut::from(&mut buffer).region() }, &[0])?;
            Ok(buffer)
        })
    }

    /// Blocks until the queue and the buffer's writes have ended, and gives the host its elements.
    ///
    /// OpenCL maps any buffer, and CUDA a [unified](Self::alloc_unified) one. The result is a pass,
    /// so shutdown waits for it, and a recording that uses the buffer is refused meanwhile.
    ///
    /// ```
    /// # let queue = lastcall::Runtime::new().default_device()?.open()?.new_queue()?;
    /// # if !queue.context()?.device().supports(lastcall::Feature::UnifiedMemory) { return Ok(()) }
    /// let mut data = queue.alloc_unified::<u32>(3)?;
    /// queue.map_mut(&mut data)?[0] = 5;
    /// queue.fill(data.slice_mut(2..)?, 9)?;
    /// assert_eq!(*queue.map(&data)?, [5, 0, 9]);
    /// # Ok::<(), lastcall::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] for memory that cannot be mapped.
    pub fn map<'a, T: Plain>(&'a self, data: impl Into<Slice<'a, T>>) -> Result<Mapped<'a, T>> {
        let data = data.into();
        Mapped::new(self, data.region(Access::Read), data.len())
    }

    /// As [`map`](Self::map), to write. It waits for the buffer's readers too.
    pub fn map_mut<'a, T: Plain>(
        &'a self,
        data: impl Into<SliceMut<'a, T>>,
    ) -> Result<MappedMut<'a, T>> {
        let data = data.into();
        Ok(MappedMut {
            shared: Mapped::new(self, data.region(), data.len())?,
            exclusive: PhantomData,
        })
    }
}

/// Elements of a buffer that the host reads, from [`Queue::map`]. Dropping it does not block.
pub struct Mapped<'a, T> {
    elements: NonNull<[T]>,
    mapping: Mapping<'a>,
}

/// Elements of a buffer that the host writes, from [`Queue::map_mut`].
#[derive(Debug)]
pub struct MappedMut<'a, T> {
    shared: Mapped<'a, T>,
    exclusive: PhantomData<&'a mut [T]>,
}

/// It is counted among its block's mappings.
struct Mapping<'a> {
    /// What the driver returned, until it is given back.
    host: Option<*mut u8>,
    /// A forked child calls no driver.
    generation: u32,
    /// OpenCL lets nothing write a buffer that is mapped in any range, and Intel's runtime mixes up
    /// two mappings with one start. So if an ordinary buffer is divided or mapped already, this copy
    /// of the range is mapped in its place. It has no node, so that no teardown frees it.
    copy: Option<MemoryNode>,
    operand: Operand<'a>,
    queue: Pass<'a, QueueNode>,
}

impl<'a, T> Mapped<'a, T> {
    fn new(queue: &'a Queue, region: Region<'a>, len: usize) -> Result<Self> {
        let refuse = |reason| Error::unsupported(MAP, reason).about(region.handle);
        let mapping = Mapping::new(queue, region).map_err(|error| error.about(region.handle))?;
        let start =
            mapping.host.map_or(Some(NonNull::dangling()), |host| NonNull::new(host.cast()));
        let Some(start) = start.filter(|start: &NonNull<T>| start.is_aligned()) else {
            return Err(refuse(format!(
                "the driver does not align it to {} bytes",
                align_of::<T>()
            )));
        };
        Ok(Self { elements: NonNull::slice_from_raw_parts(start, len), mapping })
    }
}

impl<'a> Mapping<'a> {
    fn new(queue: &'a Queue, region: Region<'a>) -> Result<Self> {
        let queue = queue.enter_uncaptured(MAP)?;
        let operand = region.enter(&queue, MAP)?;
        let is_alone = operand.memory.block().mappings.begin_mapping();
        let generation = fork_generation();
        let mut mapping = Self { host: None, generation, copy: None, operand, queue };
        let Self { operand, queue, .. } = &mapping;
        let Some(start) = operand.start() else { return Ok(mapping) };
        let memory = &operand.memory;
        if memory.unified_address().is_none()
            && (memory.is_divided.load(Relaxed) || !is_alone)
            && queue.shared.driver.maps_all_memory()
        {
            let copy = |is_first| {
                let copy = MemoryNode::allocate(queue, region.bytes, is_first, MAP)?;
                match mapping.copy_range(start, &copy, Direction::Out) {
                    Ok(()) => Ok(copy),
                    Err(error) => {
                        mapping.discard(copy);
                        Err(error)
                    }
                }
            };
            mapping.copy =
                Some(reclaim::with_retry(&queue.shared, MAP, region.bytes, false, copy)?);
        }
        let Some((start, used)) = mapping.target() else { return Ok(mapping) };
        // SAFETY: a region is in bounds, and this one is not empty. The borrow and the count of
        // mappings keep others from the range, and from all of an allocation that is not divided.
        let host = mapping.queue.submit(MAP, &[used], |driver, queue| unsafe {
            driver.map(queue, start, region.bytes, region.access == Access::Write)
        })?;
        mapping.host = Some(host);
        mapping.queue.finish(MAP)?;
        Ok(mapping)
    }

    /// What the driver maps, and its use.
    fn target(&self) -> Option<(Mappable<'_>, Use<'_>)> {
        let (start, (usage, access)) = (self.operand.start()?, self.operand.usage());
        Some(match (&self.copy, self.operand.memory.unified_address()) {
            (Some(copy), _) => (Mappable::Buffer(copy.start()?), (&copy.block().usage, access)),
            (None, Some(address)) => (Mappable::Unified(address + start.offset), (usage, access)),
            (None, None) => (Mappable::Buffer(start), (usage, access)),
        })
    }

    /// Copies the range at `start` out to its `copy`, or in again.
    fn copy_range(&self, start: At<'_>, copy: &MemoryNode, direction: Direction) -> Result<()> {
        let Some(other) = copy.start() else { return Ok(()) };
        let (from, to) = if direction == Direction::Out { (start, other) } else { (other, start) };
        let uses = [self.operand.usage(), (&copy.block().usage, Access::Write)];
        // SAFETY: the two are apart, and each has the region's length.
        self.queue.submit(MAP, &uses, |driver, queue| unsafe {
            driver.copy(queue, from, to, self.operand.region.bytes)
        })
    }

    /// Has a copy released after its work, as a dropped buffer is.
    fn discard(&self, mut copy: MemoryNode) {
        if !copy.release_in_place() {
            // If this is refused, the memory goes with the context.
            let _ = copy.insert(NodeSpec::new("buffer"), &self.queue.shared, MAP);
        }
    }

    fn unmap(&mut self) -> Result<()> {
        const ACTION: &str = "unmap a buffer";
        let host = self.host.take().filter(|_| self.generation == fork_generation());
        let (Some(host), Some((start, used))) = (host, self.target()) else { return Ok(()) };
        let (queue, region) = (&self.queue, self.operand.region);
        // SAFETY: the driver mapped this range there, and the slice of it is gone.
        let unmapped = unsafe { queue.shared.driver.unmap(&queue.raw, start, region.bytes, host) };
        queue.note(1, &[used]);
        unmapped.map_err(|error| self.queue.shared.explain(ACTION, error))?;
        match (&self.copy, self.operand.start()) {
            (Some(copy), Some(start)) if region.access == Access::Write => {
                self.copy_range(start, copy, Direction::In)
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Mapping<'_> {
    fn drop(&mut self) {
        if self.generation != fork_generation() {
            return std::mem::forget(self.copy.take());
        }
        if let Err(error) = self.unmap() {
            self.queue.shared.keep_failure(error);
        }
        if let Some(copy) = self.copy.take() {
            self.discard(copy);
        }
        self.operand.memory.block().mappings.end_mapping();
    }
}

impl<T> MappedMut<'_, T> {
    /// Gives the elements back to the device. A drop does too, but a failure, which may lose what
    /// was written, then shows only in the report.
    pub fn unmap(mut self) -> Result<()> {
        self.shared.mapping.unmap()
    }
}

impl<T> Deref for Mapped<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the memory is aligned, `Plain` makes its bytes values, and the pass keeps it
        // mapped. Earlier writes have ended. The borrow keeps later commands from writing, and the
        // count of mappings later replays.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> Deref for MappedMut<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.shared
    }
}

impl<T> DerefMut for MappedMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `Mapped`. Earlier reads have ended too, and the range is borrowed exclusively.
        unsafe { self.shared.elements.as_mut() }
    }
}

impl<T: fmt::Debug> fmt::Debug for Mapped<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
