//! The steps' operations on the raw OpenCL driver, through opencl3's thin wrappers.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use lastcall::Program;
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::event::{CL_COMPLETE, Event};
use opencl3::kernel::Kernel;
use opencl3::memory::*;
use opencl3::types::{CL_FALSE, CL_TRUE, cl_image_desc, cl_image_format};

use super::kinds::Kinds;
use super::{Api, Extras, LARGE, REPEATS};

/// Puts a command on queue 0, with no event.
macro_rules! enqueue {
    ($raw:expr, $function:ident($($argument:expr),*)) => {{
        let (api, queue) = (cl3::load_library().as_ref().unwrap(), $raw.queues[0].get());
        assert_eq!(api.$function(queue, $($argument,)* 0, null(), null_mut()), Some(0));
    }};
}

pub struct Raw {
    context: ManuallyDrop<Context>,
    queues: [CommandQueue; 2],
    kernel: Kernel,
    /// rusticl's `clFinish` can return early.
    trusts_finish: bool,
}

impl Raw {
    pub fn new(context: &lastcall::Context, program: &Program) -> Self {
        let trusts_finish = !context.device().name().contains("llvmpipe");
        let raw = context.raw().unwrap().as_ptr();
        let context = ManuallyDrop::new(Context::new(raw, &[context.device().raw() as _]));
        let queues = [(); 2].map(|()| CommandQueue::create_default(&context, 0).unwrap());
        let kernel = cl3::kernel::create_kernel(program.raw().unwrap().as_ptr(), c"work");
        Self { context, queues, kernel: Kernel::new(kernel.unwrap()), trusts_finish }
    }

    fn buffer(&self, flags: u64, bytes: usize) -> Buffer<u8> {
        // SAFETY: no host pointer is passed.
        unsafe { Buffer::create(&self.context, CL_MEM_READ_WRITE | flags, bytes, null_mut()) }
            .unwrap()
    }
}

impl Api for Raw {
    type Buffer = Buffer<u8>;
    type Host = &'static [u8];
    type Event = Event;

    fn alloc(&self, _: usize, bytes: usize) -> Buffer<u8> {
        self.buffer(0, bytes)
    }

    fn host(&self) -> &'static [u8] {
        let buffer = ManuallyDrop::new(self.buffer(CL_MEM_ALLOC_HOST_PTR, LARGE));
        let mut mapped = null_mut();
        // SAFETY: the whole buffer is mapped, filled, and never released.
        unsafe {
            self.queues[0]
                .enqueue_map_buffer(&buffer, CL_TRUE, CL_MAP_WRITE, 0, LARGE, &mut mapped, &[])
                .unwrap();
            mapped.cast::<u8>().write_bytes(0, LARGE);
            std::slice::from_raw_parts(mapped.cast(), LARGE)
        }
    }

    fn launch(&self, queue: usize, buffer: &mut Buffer<u8>, rounds: u32) {
        // SAFETY: these are the kernel's parameters.
        unsafe { self.kernel.set_arg(0, &buffer.get()).and(self.kernel.set_arg(1, &rounds)) }
            .unwrap();
        // opencl3 would make an event for it.
        let api = cl3::load_library().as_ref().unwrap();
        let (on, kernel) = (self.queues[queue].get(), self.kernel.get());
        let none = null();
        let status =
            api.clEnqueueNDRangeKernel(on, kernel, 1, none, &1, &1, 0, none.cast(), null_mut());
        assert_eq!(status, Some(0));
        self.queues[queue].flush().unwrap();
    }

    fn write(&self, queue: usize, buffer: &mut Buffer<u8>, data: &'static [u8]) {
        // SAFETY: the data lasts for good.
        unsafe { self.queues[queue].enqueue_write_buffer(buffer, CL_FALSE, 0, data, &[]) }.unwrap();
        self.queues[queue].flush().unwrap();
    }

    fn write_pinned(&self, queue: usize, buffer: &mut Buffer<u8>, host: &mut &'static [u8]) {
        self.write(queue, buffer, host);
    }

    fn read_first(&self, queue: usize, buffer: &Buffer<u8>) {
        // SAFETY: the read blocks.
        unsafe { self.queues[queue].enqueue_read_buffer(buffer, CL_TRUE, 0, &mut [0; 4], &[]) }
            .unwrap();
    }

    fn signal(&self, queue: usize) -> Event {
        // SAFETY: no event is passed.
        let marker = unsafe { self.queues[queue].enqueue_marker_with_wait_list(&[]) }.unwrap();
        self.queues[queue].flush().unwrap();
        marker
    }

    fn wait(&self, queue: usize, event: Event) {
        // SAFETY: the event is alive.
        unsafe { self.queues[queue].enqueue_barrier_with_wait_list(&[event.get()]) }.unwrap();
    }

    fn finish(&self, queue: usize) {
        if self.trusts_finish {
            self.queues[queue].finish().unwrap();
        } else {
            self.signal(queue).wait().unwrap();
        }
    }
}

impl Extras for Raw {
    fn record<'a>(&'a self, buffer: &'a mut Buffer<u8>) -> impl FnMut() + 'a {
        move || (0..REPEATS).for_each(|_| self.launch(0, buffer, 0))
    }

    fn call_back(&self, queue: usize, called: Sender<()>) {
        extern "C" fn call(_: *mut c_void, _: i32, called: *mut c_void) {
            // SAFETY: this is the box from below, and the function runs once.
            unsafe { Box::<Sender<()>>::from_raw(called.cast()) }.send(()).unwrap();
        }
        let called = Box::into_raw(Box::new(called)).cast();
        self.signal(queue).set_callback(CL_COMPLETE, call, called).unwrap();
    }
}

const ORIGIN: *const usize = [0; 3].as_ptr();

impl Kinds for Raw {
    type Unified = *mut c_void;
    type Image = Image;

    fn unified(&self, bytes: usize) -> *mut c_void {
        // SAFETY: the context is alive.
        let memory = unsafe { svm_alloc(self.context.get(), CL_MEM_READ_WRITE, bytes, 0) }.unwrap();
        enqueue!(self, clEnqueueSVMMemFill(memory, ORIGIN.cast(), 1, bytes));
        memory
    }

    fn free_unified(&self, memory: *mut c_void) {
        // SAFETY: no work uses it.
        unsafe { svm_free(self.context.get(), memory) }.unwrap();
    }

    fn touch_unified(&self, memory: &mut *mut c_void, bytes: usize) {
        enqueue!(self, clEnqueueSVMMap(CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, *memory, bytes));
        // SAFETY: it is mapped.
        unsafe { *memory.cast::<u8>() += 1 };
        enqueue!(self, clEnqueueSVMUnmap(*memory));
    }

    fn write_square(&self, to: &mut Buffer<u8>, side: usize, data: &[u8]) {
        let (size, data) = ([4 * side, side, 1], data.as_ptr().cast());
        let (to, size) = (to.get(), size.as_ptr());
        enqueue!(
            self,
            clEnqueueWriteBufferRect(to, CL_TRUE, ORIGIN, ORIGIN, size, 8 * side, 0, 0, 0, data)
        );
    }

    fn read_square(&self, from: &Buffer<u8>, side: usize) -> Vec<u8> {
        let (size, mut data) = ([4 * side, side, 1], Vec::<u8>::with_capacity(4 * side * side));
        let (from, size, to) = (from.get(), size.as_ptr(), data.as_mut_ptr().cast());
        enqueue!(
            self,
            clEnqueueReadBufferRect(from, CL_TRUE, ORIGIN, ORIGIN, size, 8 * side, 0, 0, 0, to)
        );
        data
    }

    fn image(&self, side: usize) -> Image {
        let format = cl_image_format {
            image_channel_order: CL_RGBA,
            image_channel_data_type: CL_UNSIGNED_INT8,
        };
        // SAFETY: zeroes are a valid description, and no host pointer is passed.
        unsafe {
            let shape = cl_image_desc {
                image_type: CL_MEM_OBJECT_IMAGE2D,
                image_width: side,
                image_height: side,
                ..std::mem::zeroed()
            };
            Image::create(&self.context, CL_MEM_READ_WRITE, &format, &shape, null_mut()).unwrap()
        }
    }

    fn write_image(&self, to: &mut Image, side: usize, data: &[u8]) {
        let (size, data) = ([side, side, 1], data.as_ptr().cast_mut().cast());
        enqueue!(self, clEnqueueWriteImage(to.get(), CL_TRUE, ORIGIN, size.as_ptr(), 0, 0, data));
    }

    fn read_image(&self, from: &Image, side: usize) -> Vec<u8> {
        let (size, mut data) = ([side, side, 1], Vec::<u8>::with_capacity(4 * side * side));
        let to = data.as_mut_ptr().cast();
        enqueue!(self, clEnqueueReadImage(from.get(), CL_TRUE, ORIGIN, size.as_ptr(), 0, 0, to));
        data
    }

    fn load(&self, folder: &Path) -> Duration {
        let start = Instant::now();
        let binary = std::fs::read(folder.join("bare")).unwrap();
        let program =
            opencl3::program::Program::create_and_build_from_binary(&self.context, &[&binary], "");
        let _kernel = Kernel::create(program.as_ref().unwrap(), "work").unwrap();
        start.elapsed()
    }
}
