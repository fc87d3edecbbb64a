//! Raw handles, both ways: borrowing the host's objects, and lending it ours.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use lastcall_shutdown::{Handle, Pass, Resource};

use crate::backend::Binding;
use crate::base::handle;
use crate::base::plain::byte_len;
use crate::device::owner::Owner;
use crate::device::shared::Shared;
use crate::memory::node::{MemoryNode, Origin};
use crate::memory::region::Region;
use crate::track::{Access, Block};
use crate::{
    Buffer, Context, Device, Error, Event, Kernel, Plain, Program, Queue, Result, Slice, SliceMut,
};

const LEND: &str = "reach a raw handle";

/// A driver's own handle, which stays valid while this is alive.
///
/// It is a pass, so shutdown waits for it. On CUDA the object's context is current meanwhile, and
/// the thread gets its own back afterwards. Do not release the object, or keep a copy of the handle.
/// Among handles of several contexts, the one that was made or read last has its context current.
#[must_use = "the handle is valid only while this is alive"]
pub struct RawHandle<'a> {
    value: usize,
    offset: usize,
    binding: Binding,
    _passes: (Pass<'a>, Option<Pass<'a>>),
}

impl<'a> RawHandle<'a> {
    fn new<T: Resource>(
        handle: &'a Handle<T>,
        get: impl FnOnce(&T) -> (&Shared, usize),
    ) -> Result<Self> {
        let pass = handle::enter(handle, LEND)?;
        let (shared, value) = get(&pass);
        let binding = shared.call(LEND, |driver| driver.bind())?;
        Ok(Self { value, offset: 0, binding, _passes: (Pass::erase(pass), None) })
    }

    /// The handle as a pointer, which is what all are but a `CUdeviceptr`.
    pub fn as_ptr(&self) -> *mut c_void {
        self.binding.make_current();
        self.value as *mut c_void
    }

    /// The handle as a number, such as a `CUdeviceptr`.
    pub fn as_u64(&self) -> u64 {
        self.binding.make_current();
        self.value as u64
    }

    /// How many bytes into a `cl_mem` the range starts. It is 0 for any other handle: a
    /// `CUdeviceptr` is the address of the range itself.
    pub fn offset(&self) -> usize {
        self.offset
    }
}

impl fmt::Debug for RawHandle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawHandle({:#x})", self.value)
    }
}

impl Device {
    /// Its `CUdevice` or `cl_device_id`. Neither is ever released.
    pub fn raw(&self) -> usize {
        self.info().raw
    }

    /// Wraps the host's `CUcontext` or `cl_context` on this device, without owning it.
    ///
    /// `owner` is dropped once nothing of this library uses the context. Pass `()` for none.
    ///
    /// # Safety
    ///
    /// `context` must be of this device's backend, and stay alive until the result and all that
    /// was made in it are released: until `owner` is dropped, or shutdown has returned.
    #[track_caller]
    pub unsafe fn borrow_context(
        &self,
        context: *mut c_void,
        owner: impl Send + 'static,
    ) -> Result<Context> {
        const ACTION: &str = "borrow a context";
        let context = non_null(context as u64, ACTION)?;
        // SAFETY: the contract is the caller's.
        self.new_context(ACTION, Owner::host(owner), || unsafe { self.adapter.borrow(context) })
    }
}

impl Context {
    /// Its `CUcontext` or `cl_context`.
    pub fn raw(&self) -> Result<RawHandle<'_>> {
        RawHandle::new(&self.handle, |node| (&node.shared, node.shared.driver.raw()))
    }

    /// Wraps the host's `CUstream` or in-order `cl_command_queue`, without owning it. A null
    /// pointer is CUDA's null stream.
    ///
    /// `owner` is dropped once this library's work on the queue has ended. Pass `()` for none.
    ///
    /// # Safety
    ///
    /// `queue` must be of this context's backend, and stay alive until the result is released:
    /// until `owner` is dropped, or shutdown has returned.
    #[track_caller]
    pub unsafe fn borrow_queue(
        &self,
        queue: *mut c_void,
        owner: impl Send + 'static,
    ) -> Result<Queue> {
        const ACTION: &str = "borrow a queue";
        let context = handle::enter(&self.handle, ACTION)?;
        // SAFETY: the contract is the caller's.
        Queue::new(&context.shared, Owner::host(owner), true, |driver| unsafe {
            driver.borrow_queue(queue as usize)
        })
    }

    /// Wraps `len` elements at the host's `CUdeviceptr` or `cl_mem`, without owning them.
    ///
    /// `owner` is dropped once this library's work on the memory has ended. Pass `()` for none.
    ///
    /// # Safety
    ///
    /// `memory` must be of this context, hold `len` valid elements, and stay alive until the
    /// result is released: until `owner` is dropped, or shutdown has returned. The caller orders
    /// the host's own work on it against this library's, as by using one queue for both.
    #[track_caller]
    pub unsafe fn borrow_buffer<T: Plain>(
        &self,
        memory: u64,
        len: usize,
        owner: impl Send + 'static,
    ) -> Result<Buffer<T>> {
        const ACTION: &str = "borrow a buffer";
        let context = handle::enter(&self.handle, ACTION)?;
        let (shared, bytes) = (&context.shared, byte_len::<T>(len, ACTION)?);
        let borrow = || {
            let memory = non_null(memory, ACTION)?;
            // SAFETY: the contract is the caller's.
            shared.call(ACTION, |driver| unsafe { driver.borrow_memory(memory, bytes) })
        };
        let (raw, owner) = ((bytes > 0).then(borrow).transpose()?, Owner::host(owner));
        let spec = owner.describe(shared.child("buffer").bytes(bytes as u64));
        let node = MemoryNode::new(shared, Arc::new(Block::new(raw)), Origin::Host(owner));
        Ok(Buffer::from_handle(handle::insert(self.handle.graph(), spec, node, ACTION)?, len))
    }
}

fn non_null(handle: u64, action: &'static str) -> Result<usize> {
    let handle = usize::try_from(handle).ok().filter(|&handle| handle != 0);
    handle.ok_or_else(|| Error::invalid(action, "the handle is null"))
}

impl Queue {
    /// Its `CUstream` or `cl_command_queue`. Work that is put on it is waited for like any other.
    pub fn raw(&self) -> Result<RawHandle<'_>> {
        RawHandle::new(&self.handle, |node| {
            node.timeline.expose();
            (&node.shared, node.raw.value())
        })
    }

    fn lend<'a>(&'a self, region: Region<'a>) -> Result<RawHandle<'a>> {
        let (mut raw, queue) = (self.raw()?, self.enter(LEND)?);
        let operand = region.enter(&queue, LEND)?;
        // The queue is exposed now, so this use lasts through the caller's own work.
        queue.submit(LEND, &[operand.usage()], |_, _| Ok(()))?;
        (raw.value, raw.offset) = operand.start().map_or((0, 0), |start| {
            let address = queue.shared.driver.address(start);
            address.map_or((start.memory.value(), start.offset), |address| (address, 0))
        });
        raw._passes.1 = Some(Pass::erase(operand.memory));
        Ok(raw)
    }
}

impl<T: Plain> Buffer<T> {
    /// Its `CUdeviceptr` or `cl_mem`, for the caller to read on `queue`. It is null if empty.
    ///
    /// A part that was [split off](Self::split_off) may have an [offset](RawHandle::offset).
    /// The queue is ordered after the last write, and the buffer outlives what is put on it.
    pub fn raw<'a>(&'a self, queue: &'a Queue) -> Result<RawHandle<'a>> {
        Slice::from(self).raw(queue)
    }

    /// As [`raw`](Self::raw), for the caller to write on `queue`.
    pub fn raw_mut<'a>(&'a mut self, queue: &'a Queue) -> Result<RawHandle<'a>> {
        SliceMut::from(self).raw_mut(queue)
    }
}

impl<'a, T: Plain> Slice<'a, T> {
    /// As [`Buffer::raw`]. On OpenCL, add the result's [offset](RawHandle::offset).
    pub fn raw(self, queue: &'a Queue) -> Result<RawHandle<'a>> {
        queue.lend(self.region(Access::Read))
    }
}

impl<'a, T: Plain> SliceMut<'a, T> {
    /// As [`Buffer::raw_mut`]. On OpenCL, add the result's [offset](RawHandle::offset).
    pub fn raw_mut(self, queue: &'a Queue) -> Result<RawHandle<'a>> {
        queue.lend(self.region())
    }
}

impl Kernel {
    /// Its `CUfunction`, or a `cl_kernel` whose arguments this library never sets. Launches made
    /// through it must end before it is dropped.
    pub fn raw(&self) -> Result<RawHandle<'_>> {
        let kernel = handle::enter(&self.handle, LEND)?;
        let raw = kernel.shared.call(LEND, |_| kernel.function.raw())?;
        RawHandle::new(&self.handle, |node| (&node.shared, raw))
    }
}

impl Event {
    /// Its `CUevent` or `cl_event`.
    pub fn raw(&self) -> Result<RawHandle<'_>> {
        RawHandle::new(&self.handle, |node| (&node.shared, node.mark.event().value()))
    }
}

impl Program {
    /// Its `CUmodule` or `cl_program`. Launches made through it must end before it is dropped.
    pub fn raw(&self) -> Result<RawHandle<'_>> {
        RawHandle::new(&self.handle, |node| (&node.shared, node.module.raw()))
    }
}
