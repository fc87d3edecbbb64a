//! The steps' operations on the raw CUDA driver, and on cudarc's safe API.
//!
//! What a raw step keeps for all its rounds is left for the context's end.

use std::ffi::c_void;
use std::path::Path;
use std::ptr::{self, null_mut};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, LaunchConfig, PinnedHostSlice, PushKernelArg,
    sys,
};
use lastcall::{Context, Device, Program, Runtime};

use super::kinds::Kinds;
use super::{Api, Extras, LARGE, REPEATS};
use crate::measure::{compare, time};

/// Calls the driver, and expects success.
macro_rules! cu {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: the context is current, the objects are alive, and the ranges in bounds.
        unsafe { sys::$function($($argument),*) }.result().unwrap()
    };
}

pub struct Raw {
    streams: [sys::CUstream; 2],
    function: sys::CUfunction,
}

pub struct RawEvent(sys::CUevent);

impl Drop for RawEvent {
    fn drop(&mut self) {
        cu!(cuEventDestroy_v2(self.0));
    }
}

impl Raw {
    pub fn new(context: &Context, program: &Program) -> Self {
        let raw_context = context.raw().unwrap().as_ptr().cast();
        let module = program.raw().unwrap().as_ptr().cast();
        let mut raw = Self { streams: [null_mut(); 2], function: null_mut() };
        cu!(cuCtxSetCurrent(raw_context));
        cu!(cuModuleGetFunction(&mut raw.function, module, c"work".as_ptr()));
        for stream in &mut raw.streams {
            cu!(cuStreamCreate(stream, 1));
        }
        let mut pool = null_mut();
        let mut kept = u64::MAX;
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        cu!(cuDeviceGetDefaultMemPool(&mut pool, context.device().raw() as _));
        cu!(cuMemPoolSetAttribute(pool, threshold, ptr::from_mut(&mut kept).cast()));
        raw
    }
}

impl Api for Raw {
    type Buffer = u64;
    type Host = *mut c_void;
    type Event = RawEvent;

    fn alloc(&self, queue: usize, bytes: usize) -> u64 {
        let mut memory = 0;
        cu!(cuMemAllocAsync(&mut memory, bytes, self.streams[queue]));
        memory
    }

    fn free(&self, queue: usize, buffer: u64) {
        cu!(cuMemFreeAsync(buffer, self.streams[queue]));
    }

    fn host(&self) -> *mut c_void {
        let mut memory = null_mut();
        cu!(cuMemHostAlloc(&mut memory, LARGE, 0));
        memory
    }

    fn launch(&self, queue: usize, buffer: &mut u64, mut rounds: u32) {
        let mut params = [ptr::from_mut(buffer).cast(), ptr::from_mut(&mut rounds).cast()];
        let (stream, params) = (self.streams[queue], params.as_mut_ptr());
        cu!(cuLaunchKernel(self.function, 1, 1, 1, 1, 1, 1, 0, stream, params, null_mut()));
    }

    fn write(&self, queue: usize, buffer: &mut u64, data: &[u8]) {
        cu!(cuMemcpyHtoDAsync_v2(*buffer, data.as_ptr().cast(), data.len(), self.streams[queue]));
    }

    fn write_pinned(&self, queue: usize, buffer: &mut u64, host: &mut *mut c_void) {
        cu!(cuMemcpyHtoDAsync_v2(*buffer, *host, LARGE, self.streams[queue]));
    }

    fn read_first(&self, queue: usize, buffer: &u64) {
        let mut value = 0u32;
        let to = ptr::from_mut(&mut value).cast();
        cu!(cuMemcpyDtoHAsync_v2(to, *buffer, 4, self.streams[queue]));
        self.finish(queue);
    }

    fn signal(&self, queue: usize) -> RawEvent {
        let mut event = null_mut();
        cu!(cuEventCreate(&mut event, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32));
        cu!(cuEventRecord(event, self.streams[queue]));
        RawEvent(event)
    }

    fn wait(&self, queue: usize, event: RawEvent) {
        cu!(cuStreamWaitEvent(self.streams[queue], event.0, 0));
    }

    fn finish(&self, queue: usize) {
        cu!(cuStreamSynchronize(self.streams[queue]));
    }
}

impl Extras for Raw {
    fn record<'a>(&'a self, buffer: &'a mut u64) -> impl FnMut() + 'a {
        let stream = self.streams[0];
        let mut graph = null_mut();
        let mut executable = null_mut();
        cu!(cuStreamBeginCapture_v2(
            stream,
            sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED
        ));
        for _ in 0..REPEATS {
            self.launch(0, buffer, 0);
        }
        cu!(cuStreamEndCapture(stream, &mut graph));
        cu!(cuGraphInstantiateWithFlags(&mut executable, graph, 0));
        move || cu!(cuGraphLaunch(executable, stream))
    }

    fn call_back(&self, queue: usize, called: Sender<()>) {
        extern "C" fn call(called: *mut c_void) {
            // SAFETY: this is the box from below, and the function runs once.
            unsafe { Box::<Sender<()>>::from_raw(called.cast()) }.send(()).unwrap();
        }
        let called = Box::into_raw(Box::new(called)).cast();
        cu!(cuLaunchHostFunc(self.streams[queue], Some(call), called));
    }
}

/// One side of a copy of a square.
enum Square {
    Host(*const u8),
    Buffer(u64),
    Image(sys::CUarray),
}

impl Raw {
    fn copy_square(&self, from: Square, to: Square, side: usize) {
        use sys::CUmemorytype::*;
        let describe = |square| match square {
            Square::Host(data) => (CU_MEMORYTYPE_HOST, data.cast(), 0, null_mut(), 4 * side),
            Square::Buffer(at) => (CU_MEMORYTYPE_DEVICE, ptr::null(), at, null_mut(), 8 * side),
            Square::Image(array) => (CU_MEMORYTYPE_ARRAY, ptr::null(), 0, array, 0),
        };
        let (from, to) = (describe(from), describe(to));
        let copy = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: from.0,
            srcHost: from.1,
            srcDevice: from.2,
            srcArray: from.3,
            srcPitch: from.4,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: to.0,
            dstHost: to.1.cast_mut(),
            dstDevice: to.2,
            dstArray: to.3,
            dstPitch: to.4,
            WidthInBytes: 4 * side,
            Height: side,
        };
        cu!(cuMemcpy2DAsync_v2(&copy, self.streams[0]));
    }

    fn download_square(&self, from: Square, side: usize) -> Vec<u8> {
        let mut data = Vec::with_capacity(4 * side * side);
        self.copy_square(from, Square::Host(data.as_mut_ptr()), side);
        self.finish(0);
        data
    }
}

impl Kinds for Raw {
    type Unified = u64;
    type Image = sys::CUarray;

    fn unified(&self, bytes: usize) -> u64 {
        let mut memory = 0;
        cu!(cuMemAllocManaged(&mut memory, bytes, 1));
        cu!(cuMemsetD8Async(memory, 0, bytes, self.streams[0]));
        memory
    }

    fn free_unified(&self, memory: u64) {
        cu!(cuMemFree_v2(memory));
    }

    fn touch_unified(&self, memory: &mut u64, _: usize) {
        self.finish(0);
        // SAFETY: the memory is managed, and no work uses it.
        unsafe { *(*memory as *mut u8) += 1 };
    }

    fn write_square(&self, to: &mut u64, side: usize, data: &[u8]) {
        self.copy_square(Square::Host(data.as_ptr()), Square::Buffer(*to), side);
    }

    fn read_square(&self, from: &u64, side: usize) -> Vec<u8> {
        self.download_square(Square::Buffer(*from), side)
    }

    fn image(&self, side: usize) -> sys::CUarray {
        let format = sys::CUarray_format::CU_AD_FORMAT_UNSIGNED_INT8;
        let shape = sys::CUDA_ARRAY_DESCRIPTOR {
            Width: side,
            Height: side,
            Format: format,
            NumChannels: 4,
        };
        let mut array = null_mut();
        cu!(cuArrayCreate_v2(&mut array, &shape));
        array
    }

    fn write_image(&self, to: &mut sys::CUarray, side: usize, data: &[u8]) {
        self.copy_square(Square::Host(data.as_ptr()), Square::Image(*to), side);
    }

    fn read_image(&self, from: &sys::CUarray, side: usize) -> Vec<u8> {
        self.download_square(Square::Image(*from), side)
    }

    fn load(&self, folder: &Path) -> Duration {
        let start = Instant::now();
        let (image, mut module) = (std::fs::read(folder.join("bare")).unwrap(), null_mut());
        cu!(cuModuleLoadData(&mut module, image.as_ptr().cast()));
        cu!(cuModuleGetFunction(&mut null_mut(), module, c"work".as_ptr()));
        let time = start.elapsed();
        cu!(cuModuleUnload(module));
        time
    }
}

pub struct Peer {
    context: Arc<CudaContext>,
    streams: [Arc<CudaStream>; 2],
    function: CudaFunction,
}

impl Peer {
    pub fn new(device: &Device, program: &Program) -> Self {
        let context = CudaContext::new(device.raw()).unwrap();
        let image = cudarc::nvrtc::Ptx::from_binary(program.binary().unwrap());
        let function = context.load_module(image).unwrap().load_function("work").unwrap();
        Self { streams: [(); 2].map(|()| context.new_stream().unwrap()), function, context }
    }
}

impl Api for Peer {
    type Buffer = CudaSlice<u8>;
    type Host = PinnedHostSlice<u8>;
    type Event = ();

    fn alloc(&self, queue: usize, bytes: usize) -> CudaSlice<u8> {
        // SAFETY: any bytes are valid.
        unsafe { self.streams[queue].alloc(bytes) }.unwrap()
    }

    fn host(&self) -> PinnedHostSlice<u8> {
        // SAFETY: any bytes are valid.
        unsafe { self.context.alloc_pinned(LARGE) }.unwrap()
    }

    fn launch(&self, queue: usize, buffer: &mut CudaSlice<u8>, rounds: u32) {
        let config =
            LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
        let mut launch = self.streams[queue].launch_builder(&self.function);
        // SAFETY: these are the kernel's parameters, and it uses the first four bytes.
        unsafe { launch.arg(buffer).arg(&rounds).launch(config) }.unwrap();
    }

    fn write(&self, queue: usize, buffer: &mut CudaSlice<u8>, data: &[u8]) {
        self.streams[queue].memcpy_htod(data, buffer).unwrap();
    }

    fn write_pinned(&self, queue: usize, buffer: &mut CudaSlice<u8>, host: &mut Self::Host) {
        self.streams[queue].memcpy_htod(&*host, buffer).unwrap();
    }

    fn read_first(&self, queue: usize, buffer: &CudaSlice<u8>) {
        self.streams[queue].memcpy_dtoh(&buffer.slice(..4), &mut [0u8; 4]).unwrap();
        self.finish(queue);
    }

    fn signal(&self, _: usize) {}

    fn finish(&self, queue: usize) {
        self.streams[queue].synchronize().unwrap();
    }
}

pub fn between_runtimes(raw: &Raw, device: &Device) {
    let open = |device: &Device| device.open().unwrap().new_queue().unwrap();
    let queue = open(device);
    let from =
        open(&Runtime::new().device(&device.id()).unwrap()).alloc_zeroed::<u8>(LARGE).unwrap();
    let mut to = queue.alloc_zeroed(LARGE).unwrap();
    let [raw_from, raw_to] = [(); 2].map(|()| raw.alloc(0, LARGE));
    let raw_copy = || {
        cu!(cuMemcpyDtoDAsync_v2(raw_to, raw_from, LARGE, raw.streams[0]));
        raw.finish(0);
    };
    compare(
        "64 MiB between two runtimes",
        101,
        1,
        &mut [
            ("raw driver", &mut || time(1, raw_copy)),
            ("lastcall", &mut || time(1, || queue.copy(&from, &mut to).unwrap())),
        ],
    );
}
