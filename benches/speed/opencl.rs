//! Launches on OpenCL: raw calls, opencl3's `ExecuteKernel`, and lastcall.
//!
//! All three share one context and program. Each sets three buffers, enqueues and flushes.
//! lastcall leaves out a buffer that is set already, so it is also timed where none is.

use std::mem::ManuallyDrop;
use std::ptr::{self, null, null_mut};
use std::sync::Mutex;
use std::time::Duration;

use lastcall::{Buffer, Device, Grid, Queue, Source};
use lastcall_shutdown::{Graph, Settings};
use opencl3::command_queue::CommandQueue;
use opencl3::kernel::{ExecuteKernel, Kernel};

use crate::graph;
use crate::measure::{compare, time};

const SOURCE: &str =
    "kernel void empty(global const float *a, global const float *b, global float *c) {}";
const BATCH: usize = 100;

pub fn run(device: &Device) {
    println!("\n{device}, {}", device.driver_version());
    let context = device.open().unwrap();
    let queue = context.new_queue().unwrap();
    let untimed = context.queue_builder().timing(false).build().unwrap();
    let program = context.build(Source::new().opencl_c(SOURCE)).unwrap();
    let kernel = program.kernel("empty").unwrap();
    let set = || [(); 3].map(|()| queue.alloc_zeroed::<f32>(1024).unwrap());
    let (mut same, mut alternating, mut untimed_set) = ([set()], [set(), set()], [set()]);
    queue.finish().unwrap();

    let (raw_context, raw_program) = (context.raw().unwrap(), program.raw().unwrap());
    let theirs = context.new_queue().unwrap();
    let buffers = [(); 3].map(|()| theirs.alloc_zeroed::<f32>(1024).unwrap());
    let memory = buffers.each_ref().map(|buffer| buffer.raw(&theirs).unwrap().as_ptr());
    theirs.finish().unwrap();
    // SAFETY: the context is alive, and has this device.
    let plain = unsafe {
        cl3::command_queue::create_command_queue(raw_context.as_ptr(), device.raw() as _, 0)
    };
    let plain = CommandQueue::new(plain.unwrap(), 3);
    let profiling = ManuallyDrop::new(CommandQueue::new(theirs.raw().unwrap().as_ptr(), 3));
    let their_kernel =
        Kernel::new(cl3::kernel::create_kernel(raw_program.as_ptr(), c"empty").unwrap());
    let api = cl3::load_library().as_ref().unwrap();

    let raw = |queue: &CommandQueue| {
        let (queue, kernel) = (queue.get(), their_kernel.get());
        for (index, memory) in (0..).zip(&memory) {
            assert_eq!(
                api.clSetKernelArg(
                    kernel,
                    index,
                    size_of_val(memory),
                    ptr::from_ref(memory).cast()
                ),
                Some(0)
            );
        }
        assert_eq!(
            api.clEnqueueNDRangeKernel(queue, kernel, 1, null(), &1, &1, 0, null(), null_mut()),
            Some(0)
        );
        assert_eq!(api.clFlush(queue), Some(0));
    };
    let (node, instance) = (graph::insert(&Graph::new(Settings::default()), None), Mutex::new(()));
    let guarded = |queue: &CommandQueue| {
        let _held = ([(); 5].map(|()| node.enter()), instance.lock());
        raw(queue);
    };
    let peer = |queue: &CommandQueue| {
        let mut launch = ExecuteKernel::new(&their_kernel);
        // SAFETY: the kernel does nothing.
        unsafe {
            launch.set_arg(&memory[0]).set_arg(&memory[1]).set_arg(&memory[2]);
            launch.set_global_work_size(1).set_local_work_size(1).enqueue_nd_range(queue).unwrap();
        }
        queue.flush().unwrap();
    };
    let batch = |queue: &CommandQueue, launch: &dyn Fn(&CommandQueue)| -> Duration {
        let elapsed = time(BATCH, || launch(queue));
        // SAFETY: no event is passed.
        unsafe { queue.enqueue_marker_with_wait_list(&[]) }.unwrap().wait().unwrap();
        elapsed
    };
    let ours = |queue: &Queue, sets: &mut [[Buffer<f32>; 3]]| {
        let mut turns = (0..sets.len()).cycle();
        let elapsed = time(BATCH, || {
            let [a, b, c] = &mut sets[turns.next().unwrap()];
            // SAFETY: the kernel does nothing.
            unsafe { queue.launch(&kernel, Grid::groups(1, 1), (&*a, &*b, c)) }.unwrap()
        });
        queue.finish().unwrap();
        elapsed
    };
    compare(
        "launch with three buffers",
        301,
        BATCH,
        &mut [
            ("raw driver", &mut || batch(&plain, &raw)),
            ("raw, on lastcall's profiling queue", &mut || batch(&profiling, &raw)),
            ("the same, with passes and a lock", &mut || batch(&profiling, &guarded)),
            ("opencl3", &mut || batch(&plain, &peer)),
            ("lastcall", &mut || ours(&queue, &mut same)),
            ("lastcall, without timing", &mut || ours(&untimed, &mut untimed_set)),
            ("lastcall, other buffers each time", &mut || ours(&queue, &mut alternating)),
        ],
    );

    let raw_alloc = || {
        let flags = opencl3::memory::CL_MEM_READ_WRITE;
        let memory = api.clCreateBuffer(raw_context.as_ptr(), flags, 4096, null_mut(), &mut 0);
        assert_eq!(api.clReleaseMemObject(memory.unwrap()), Some(0));
    };
    compare(
        "allocate and drop 4 KiB",
        101,
        BATCH,
        &mut [
            ("raw driver", &mut || time(BATCH, raw_alloc)),
            ("lastcall", &mut || time(BATCH, || drop(queue.alloc_uninit::<u8>(4096).unwrap()))),
        ],
    );
}
