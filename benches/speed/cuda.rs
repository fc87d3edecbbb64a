//! Launches, allocations and copies on CUDA: raw calls, cudarc's safe API, and lastcall.
//!
//! All three share the primary context and one binary, and each worker has a stream of its own.
//! Only enqueuing is timed. Each batch is short enough not to fill the driver's launch queue.

use std::ffi::c_void;
use std::ptr::{self, null_mut};
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg, sys,
};
use lastcall::{Buffer, Context, Device, Grid, Kernel, Queue, Source};
use lastcall_shutdown::{Graph, Handle, Settings};

use crate::graph::{self, Nothing};
use crate::measure::{compare, in_parallel, time};

const SOURCE: &str =
    r#"extern "C" __global__ void empty(const float *a, const float *b, float *c) {}"#;
const WORKERS: usize = 8;
const BATCH: usize = 400;
const SMALL: usize = 4096;
const LARGE: usize = 256 << 20;

type Operation = fn(&mut dyn Worker);

trait Worker: Send {
    /// Sets the thread up as this side's users would have it.
    fn begin(&self) {}
    fn launch(&mut self);
    fn alloc_and_free(&mut self);
    fn finish(&self);
}

pub fn run(device: &Device) {
    println!("\n{device}, {}", device.driver_version());
    let context = device.open().unwrap();
    let program = context.build(Source::new().cuda_c(SOURCE)).unwrap();
    let (kernel, image) = (program.kernel("empty").unwrap(), program.binary().unwrap());
    let raw_context = context.raw().unwrap().as_ptr() as usize;
    let peer = CudaContext::new(device.raw()).unwrap();
    let function = peer
        .load_module(cudarc::nvrtc::Ptx::from_binary(image))
        .unwrap()
        .load_function("empty")
        .unwrap();
    let mut raw_function = null_mut();
    // SAFETY: the module is alive, and its context current.
    unsafe {
        sys::cuModuleGetFunction(
            &mut raw_function,
            program.raw().unwrap().as_ptr().cast(),
            c"empty".as_ptr(),
        )
    }
    .result()
    .unwrap();

    let node = graph::insert(&Graph::new(Settings::default()), None);
    let [mut raw, mut careful, mut tracked] =
        [Added::Nothing, Added::Calls, Added::CallsAndGraph(&node)].map(|added| {
            [(); WORKERS].map(|()| Raw::new(raw_context, raw_function as usize, added))
        });
    let mut cudarc = [(); WORKERS].map(|()| Peer::new(&peer, &function));
    let mut ours = [(); WORKERS].map(|()| Ours::new(&context, &kernel));
    let operations: [(_, Operation); 2] = [
        ("launch with three buffers", |worker| worker.launch()),
        ("allocate and drop 4 KiB", |worker| worker.alloc_and_free()),
    ];
    for threads in [1, WORKERS] {
        for (title, operation) in operations {
            let job = Job { operation, is_parallel: threads > 1 };
            compare(
                &format!("{title}, {threads} thread(s)"),
                41,
                BATCH,
                &mut [
                    ("raw driver", &mut || job.time(&mut raw)),
                    ("cudarc", &mut || job.time(&mut cudarc)),
                    ("lastcall", &mut || job.time(&mut ours)),
                    ("raw, with lastcall's added calls", &mut || job.time(&mut careful)),
                    ("the same, with its passes and nodes", &mut || job.time(&mut tracked)),
                ],
            );
        }
    }
    if device.memory() > 4 * LARGE as u64 {
        copies(&context, &Raw::new(raw_context, 0, Added::Nothing));
    }
}

struct Job {
    operation: Operation,
    is_parallel: bool,
}

impl Job {
    /// The mean time of the workers' batches. One thread takes them in turn, so that no figure
    /// rests on a single stream.
    fn time<W: Worker>(&self, workers: &mut [W; WORKERS]) -> Duration {
        let batch = |worker: &mut W, start: &dyn Fn()| {
            worker.begin();
            time(BATCH / 8, || (self.operation)(worker));
            start();
            let elapsed = time(BATCH, || (self.operation)(worker));
            worker.finish();
            elapsed
        };
        if self.is_parallel {
            return in_parallel(workers, batch);
        }
        workers.iter_mut().map(|worker| batch(worker, &|| {})).sum::<Duration>() / WORKERS as u32
    }
}

fn set_current(context: usize) {
    // SAFETY: the context is alive or null.
    unsafe { sys::cuCtxSetCurrent(context as sys::CUcontext) }.result().unwrap();
}

/// The parts of lastcall that a raw worker adds to its calls, to show what each of them costs.
#[derive(Clone, Copy)]
enum Added<'a> {
    Nothing,
    Calls,
    CallsAndGraph(&'a Handle<Nothing>),
}

struct Raw<'a> {
    added: Added<'a>,
    context: usize,
    function: usize,
    stream: usize,
    buffers: [u64; 3],
}

impl<'a> Raw<'a> {
    fn new(context: usize, function: usize, added: Added<'a>) -> Self {
        set_current(context);
        let (mut stream, mut buffers) = (null_mut(), [0; 3]);
        // SAFETY: the context is current, and the pointers valid to write.
        unsafe {
            sys::cuStreamCreate(&mut stream, 1).result().unwrap();
            buffers
                .iter_mut()
                .for_each(|buffer| sys::cuMemAllocAsync(buffer, SMALL, stream).result().unwrap());
        }
        Self { added, context, function, stream: stream as usize, buffers }
    }

    fn stream(&self) -> sys::CUstream {
        self.stream as sys::CUstream
    }

    fn node(&self) -> Option<&'a Handle<Nothing>> {
        if let Added::CallsAndGraph(node) = self.added { Some(node) } else { None }
    }

    fn check_context(&self) {
        if !matches!(self.added, Added::Nothing) {
            // SAFETY: the context is alive, and the pointers are valid to write.
            unsafe {
                sys::cuCtxGetId(self.context as sys::CUcontext, &mut 0).result().unwrap();
                sys::cuCtxGetCurrent(&mut null_mut()).result().unwrap();
            }
        }
    }

    fn exchange_capture_mode(&self, mode: &mut sys::CUstreamCaptureMode) {
        if !matches!(self.added, Added::Nothing) {
            // SAFETY: the pointer is valid, and holds a mode.
            unsafe { sys::cuThreadExchangeStreamCaptureMode(mode) }.result().unwrap();
        }
    }
}

impl Drop for Raw<'_> {
    fn drop(&mut self) {
        self.begin();
        // SAFETY: the objects are this worker's own, and idle.
        unsafe {
            self.buffers.iter().for_each(|&buffer| sys::cuMemFree_v2(buffer).result().unwrap());
            sys::cuStreamDestroy_v2(self.stream()).result().unwrap();
        }
    }
}

impl Worker for Raw<'_> {
    fn begin(&self) {
        set_current(self.context);
    }

    fn launch(&mut self) {
        let _passes = self.node().map(|node| [(); 5].map(|()| node.enter()));
        self.check_context();
        let mut params =
            self.buffers.each_mut().map(|buffer| ptr::from_mut(buffer).cast::<c_void>());
        let (function, params) = (self.function as sys::CUfunction, params.as_mut_ptr());
        // SAFETY: the objects are alive, and the kernel does nothing.
        let launched = unsafe {
            sys::cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, self.stream(), params, null_mut())
        };
        launched.result().unwrap();
    }

    fn alloc_and_free(&mut self) {
        let (mut memory, mut mode) = (0, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED);
        let _pass = self.node().map(Handle::enter);
        self.check_context();
        // SAFETY: the stream is alive.
        unsafe { sys::cuMemAllocAsync(&mut memory, SMALL, self.stream()) }.result().unwrap();
        drop(self.node().map(|parent| graph::insert(parent.graph(), Some(parent))));
        self.exchange_capture_mode(&mut mode);
        self.check_context();
        // SAFETY: the stream is alive, and the memory is freed once.
        unsafe { sys::cuMemFreeAsync(memory, self.stream()) }.result().unwrap();
        self.exchange_capture_mode(&mut mode);
    }

    fn finish(&self) {
        // SAFETY: the stream is alive.
        unsafe { sys::cuStreamSynchronize(self.stream()) }.result().unwrap();
    }
}

struct Peer {
    stream: Arc<CudaStream>,
    function: CudaFunction,
    buffers: [CudaSlice<u8>; 3],
}

impl Peer {
    fn new(context: &Arc<CudaContext>, function: &CudaFunction) -> Self {
        let stream = context.new_stream().unwrap();
        Self {
            buffers: [(); 3].map(|()| stream.alloc_zeros(SMALL).unwrap()),
            stream,
            function: function.clone(),
        }
    }
}

impl Worker for Peer {
    fn launch(&mut self) {
        let [a, b, c] = &mut self.buffers;
        let config =
            LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: the kernel does nothing.
        unsafe {
            self.stream.launch_builder(&self.function).arg(&*a).arg(&*b).arg(c).launch(config)
        }
        .unwrap();
    }

    fn alloc_and_free(&mut self) {
        // SAFETY: the memory is never read.
        drop(unsafe { self.stream.alloc::<u8>(SMALL) }.unwrap());
    }

    fn finish(&self) {
        self.stream.synchronize().unwrap();
    }
}

struct Ours {
    queue: Queue,
    kernel: Kernel,
    buffers: [Buffer<u8>; 3],
}

impl Ours {
    fn new(context: &Context, kernel: &Kernel) -> Self {
        let queue = context.new_queue().unwrap();
        Self {
            buffers: [(); 3].map(|()| queue.alloc_zeroed(SMALL).unwrap()),
            queue,
            kernel: kernel.clone(),
        }
    }
}

impl Worker for Ours {
    fn begin(&self) {
        set_current(0);
    }

    fn launch(&mut self) {
        let [a, b, c] = &mut self.buffers;
        // SAFETY: the kernel does nothing.
        unsafe { self.queue.launch(&self.kernel, Grid::groups(1, 1), (&*a, &*b, c)) }.unwrap();
    }

    fn alloc_and_free(&mut self) {
        drop(self.queue.alloc_uninit::<u8>(SMALL).unwrap());
    }

    fn finish(&self) {
        self.queue.finish().unwrap();
    }
}

/// Both sides copy between the same two allocations, since their placement decides the speed.
fn copies(context: &Context, raw: &Raw) {
    let (queue, lender) = (context.new_queue().unwrap(), context.new_queue().unwrap());
    let mut buffer = queue.alloc_zeroed::<u8>(LARGE).unwrap();
    let mut pinned = context.alloc_pinned::<u8>(LARGE).ok();
    let (host, device) = (
        pinned.as_mut().unwrap().write().unwrap().as_mut_ptr(),
        buffer.raw_mut(&lender).unwrap().as_u64(),
    );
    queue.finish().unwrap();

    for (title, is_upload) in
        [("256 MiB pinned, to the device", true), ("256 MiB pinned, to the host", false)]
    {
        let raw_copy = || {
            // SAFETY: both allocations have this size, and nothing else uses them meanwhile.
            let started = unsafe {
                match is_upload {
                    true => sys::cuMemcpyHtoDAsync_v2(device, host.cast(), LARGE, raw.stream()),
                    false => sys::cuMemcpyDtoHAsync_v2(host.cast(), device, LARGE, raw.stream()),
                }
            };
            started.result().unwrap();
            raw.finish();
        };
        let mut our_copy = || {
            let transfer = match is_upload {
                true => queue.write_async(&mut buffer, pinned.take().unwrap()),
                false => queue.read_async(&buffer, pinned.take().unwrap()),
            };
            pinned = transfer.unwrap().wait().ok();
        };
        compare(
            title,
            101,
            1,
            &mut [
                ("raw driver", &mut || time(1, raw_copy)),
                ("lastcall", &mut || time(1, &mut our_copy)),
                ("raw driver again, for the noise", &mut || time(1, raw_copy)),
            ],
        );
    }
}
