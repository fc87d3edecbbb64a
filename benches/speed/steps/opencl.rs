//! The steps' operations on the raw OpenCL driver, through opencl3's thin wrappers.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::sync::mpsc::Sender;

use lastcall::Program;
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::event::{CL_COMPLETE, Event};
use opencl3::kernel::Kernel;
use opencl3::memory::{Buffer, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE, ClMem};
use opencl3::types::{CL_FALSE, CL_TRUE};

use super::{Api, Extras, LARGE, REPEATS};

pub struct Raw {
    context: ManuallyDrop<Context>,
    queues: [CommandQueue; 2],
    kernel: Kernel,
}

impl Raw {
    pub fn new(context: &lastcall::Context, program: &Program) -> Self {
        let raw = context.raw().unwrap().as_ptr();
        let context = ManuallyDrop::new(Context::new(raw, &[context.device().raw() as _]));
        let queues = [(); 2].map(|()| CommandQueue::create_default(&context, 0).unwrap());
        let kernel = cl3::kernel::create_kernel(program.raw().unwrap().as_ptr(), c"work");
        Self { context, queues, kernel: Kernel::new(kernel.unwrap()) }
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
        let none = std::ptr::null();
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
        self.signal(queue).wait().unwrap();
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
