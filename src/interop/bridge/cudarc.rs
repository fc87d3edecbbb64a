//! The bridge to cudarc 0.19, and through it to cuBLAS, cuDNN and NCCL.

use std::marker::PhantomData;
use std::sync::Arc;

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{
    CudaContext, CudaSlice, CudaStream, DevicePtr, DevicePtrMut, DeviceSlice, DriverError,
    SyncOnDrop,
};

use crate::base::handle;
use crate::interop::managed::sealed::{self, Link};
use crate::memory::node::{MemoryNode, Origin};
use crate::track::Block;
use crate::{
    Backend, Buffer, Context, Error, Managed, ManagedRef, Parent, Plain, Queue, RawHandle, Result,
    Runtime, Slice, SliceMut,
};

const ADOPT: &str = "adopt an object of cudarc";
const LEND: &str = "lend a queue to cudarc";

/// A [`Queue`] as cudarc's stream, from [`Queue::to_cudarc`].
///
/// Put what you make from its [stream](Self::get) [under](crate::Manage::under) it. If a clone of the
/// stream is alive elsewhere when this is released, the queue is abandoned, and so stays valid.
///
/// ```no_run
/// # use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
/// # use lastcall::{Buffer, Queue};
/// # fn run(queue: &Queue, config: GemmConfig<f32>, [a, b, c]: &mut [Buffer<f32>; 3])
/// # -> Result<(), Box<dyn std::error::Error>> {
/// let runtime = queue.runtime();
/// let stream = queue.to_cudarc()?;
/// let blas = {
///     let _pass = runtime.enter()?;
///     runtime.manage(CudaBlas::new(stream.get()?)?).under(&stream).finish()?
/// };
/// let (a, b, mut c) = (stream.read(&*a)?, stream.read(&*b)?, stream.write(c)?);
/// // SAFETY: the matrices have the sizes that `config` gives.
/// blas.with(|blas| unsafe { blas.gemm(config, &a, &b, &mut c) })??;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct CudarcStream {
    stream: Managed<Arc<CudaStream>>,
    queue: Queue,
}

impl Queue {
    /// Makes the queue known to cudarc, which then waits once for all work in the context.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] on OpenCL, and in a context that is not its device's primary one.
    #[track_caller]
    pub fn to_cudarc(&self) -> Result<CudarcStream> {
        let context = self.context()?;
        let device = context.device().info();
        device.expect_backend(Backend::Cuda, LEND)?;
        // cudarc makes its context current, and this puts back what the thread had.
        let (raw_context, raw_stream) = (context.raw()?, self.raw()?);
        let theirs = CudaContext::new(device.index).map_err(|it| explain(self, LEND, it))?;
        if theirs.cu_ctx().cast() != raw_context.as_ptr() {
            return Err(Error::unsupported(LEND, "cudarc can share only a primary context"));
        }
        // cudarc orders its own slices between streams only while it has made one itself.
        let runtime = self.runtime();
        let spare = theirs.new_stream().map_err(|error| explain(self, LEND, error))?;
        let spare =
            runtime.manage_arc(spare).label("cudarc's spare stream").under(&context).finish()?;
        // SAFETY: the stream is of this context. The node below keeps it unreleased for as long as
        // any clone of the result lives.
        let stream = unsafe { theirs.wrap_borrowed_stream(raw_stream.as_ptr().cast()) };
        let stream = runtime.manage_arc(stream).label("cudarc stream");
        let stream = stream.under(self).under(&spare).finish()?;
        Ok(CudarcStream { stream, queue: self.clone() })
    }

    /// Takes over the memory of a slice of cudarc's. It blocks until the work that cudarc has put on
    /// the slice has ended.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if it is of another context. After any error it is dropped.
    #[track_caller]
    pub fn adopt_cudarc_slice<T: Plain>(&self, mut slice: CudaSlice<T>) -> Result<Buffer<T>> {
        let context = self.context()?;
        let _current = context.expect_cudarc(slice.context())?;
        let shared = &self.enter(ADOPT)?.shared;
        let (stream, len, bytes) = (slice.stream().clone(), slice.len(), slice.num_bytes());
        if bytes == 0 {
            return self.alloc_uninit(len);
        }
        // This has the slice's own stream wait for its uses on others.
        let address = slice.device_ptr_mut(&stream).0 as usize;
        stream.synchronize().map_err(|error| explain(self, ADOPT, error))?;
        // SAFETY: the memory is of this context, and the slice gives it up just below.
        let raw = shared.call(ADOPT, |driver| unsafe { driver.borrow_memory(address, bytes) })?;
        slice.leak();
        let node = MemoryNode::new(shared, Arc::new(Block::new(Some(raw))), Origin::Device);
        let spec = shared.child("buffer").bytes(bytes as u64);
        Ok(Buffer::from_handle(handle::insert(&shared.graph, spec, node, ADOPT)?, len))
    }
}

impl Runtime {
    /// A context that is cudarc's, and keeps that alive.
    #[track_caller]
    pub fn adopt_cudarc_context(&self, context: Arc<CudaContext>) -> Result<Context> {
        let device = self.device(&format!("cuda:{}", context.ordinal()))?;
        // SAFETY: it is a CUDA context, and lives as long as its owner.
        unsafe { device.borrow_context(context.cu_ctx().cast(), context) }
    }
}

impl Context {
    /// A queue that is cudarc's stream, and keeps that alive.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if it is of another context, or the per-thread stream.
    #[track_caller]
    pub fn adopt_cudarc_stream(&self, stream: Arc<CudaStream>) -> Result<Queue> {
        let _current = self.expect_cudarc(stream.context())?;
        // SAFETY: it is a CUDA stream, and lives as long as its owner.
        unsafe { self.borrow_queue(stream.cu_stream().cast(), stream) }
    }

    /// Fails unless this is that context, and keeps it current meanwhile.
    fn expect_cudarc(&self, theirs: &CudaContext) -> Result<RawHandle<'_>> {
        self.device().info().expect_backend(Backend::Cuda, ADOPT)?;
        let raw = self.raw()?;
        if raw.as_ptr() != theirs.cu_ctx().cast() {
            return Err(Error::invalid(ADOPT, "it belongs to another context"));
        }
        Ok(raw)
    }
}

fn explain(queue: &Queue, action: &'static str, error: DriverError) -> Error {
    match handle::enter(&queue.handle, action) {
        Ok(queue) => {
            queue.shared.explain(action, crate::backend::cuda_error("cudarc", error.0 as i32))
        }
        Err(error) => error,
    }
}

impl CudarcStream {
    /// The stream, to make a library's handle with. Hold a [pass](Runtime::enter) until that is managed.
    pub fn get(&self) -> Result<Arc<CudaStream>> {
        Ok(self.stream.read()?.clone())
    }

    /// Lends a buffer or a range for cudarc's calls to read. They come after its last write on any
    /// queue, and later writes come after them.
    pub fn read<'a, T: Plain>(&'a self, data: impl Into<Slice<'a, T>>) -> Result<CudarcRef<'a, T>> {
        let data = data.into();
        self.lend(data.raw(&self.queue)?, data.len())
    }

    /// As [`read`](Self::read), for calls that write.
    pub fn write<'a, T: Plain>(
        &'a self,
        data: impl Into<SliceMut<'a, T>>,
    ) -> Result<CudarcMut<'a, T>> {
        let data = data.into();
        let len = data.len();
        self.lend(data.raw_mut(&self.queue)?, len).map(CudarcMut)
    }

    fn lend<'a, T>(&'a self, raw: RawHandle<'a>, len: usize) -> Result<CudarcRef<'a, T>> {
        Ok(CudarcRef { stream: self.stream.read()?, raw, len, element: PhantomData })
    }
}

impl Parent for CudarcStream {}

impl sealed::Parent for CudarcStream {
    /// A child waits for the queue's work, and the stream's node for the child.
    fn link(&self) -> Result<Link> {
        Ok(Link { id: self.stream.link()?.id, ..self.queue.link()? })
    }
}

/// A buffer as cudarc's [`DevicePtr`], from [`CudarcStream::read`]. It is a pass.
#[derive(Debug)]
pub struct CudarcRef<'a, T> {
    stream: ManagedRef<'a, Arc<CudaStream>>,
    raw: RawHandle<'a>,
    len: usize,
    element: PhantomData<T>,
}

/// A buffer as cudarc's [`DevicePtrMut`], from [`CudarcStream::write`]. It is a pass.
#[derive(Debug)]
pub struct CudarcMut<'a, T>(CudarcRef<'a, T>);

impl<T> DeviceSlice<T> for CudarcRef<'_, T> {
    fn len(&self) -> usize {
        self.len
    }

    fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }
}

impl<T> DevicePtr<T> for CudarcRef<'_, T> {
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        if stream.cu_stream() == self.stream.cu_stream() {
            return (self.raw.as_u64(), SyncOnDrop::Record(None));
        }
        // Work on any other stream is unknown to the graph, so the host waits before and after it.
        stream.context().record_err(self.stream.synchronize());
        (self.raw.as_u64(), SyncOnDrop::Sync(Some(stream)))
    }
}

impl<T> DeviceSlice<T> for CudarcMut<'_, T> {
    fn len(&self) -> usize {
        self.0.len
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.0.stream()
    }
}

impl<T> DevicePtr<T> for CudarcMut<'_, T> {
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.0.device_ptr(stream)
    }
}

impl<T> DevicePtrMut<T> for CudarcMut<'_, T> {
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.0.device_ptr(stream)
    }
}
