//! Uses and misuses of an OpenCL driver.

use crate::raw::{call, ok};

const ALL_DEVICES: u32 = u32::MAX;
const READ_WRITE: usize = 1;

/// The first device of each platform, or the error that the platform gave.
fn devices() -> Vec<Result<usize, i32>> {
    let (mut platforms, mut count) = ([0usize; 8], 0u32);
    ok!(clGetPlatformIDs(platforms.len(), platforms.as_mut_ptr(), &raw mut count));
    let first_device = |&platform: &usize| {
        let mut device = 0usize;
        match call!(clGetDeviceIDs(platform, ALL_DEVICES, 1, &raw mut device, 0)) as i32 {
            0 => Ok(device),
            error => Err(error),
        }
    };
    platforms[..count as usize].iter().map(first_device).collect()
}

fn open() -> (usize, usize) {
    let device = devices()[0].unwrap();
    let context = call!(clCreateContext(0, 1, &raw const device, 0, 0, 0));
    assert_ne!(context, 0);
    let queue = call!(clCreateCommandQueue(context, device, 0, 0));
    assert_ne!(queue, 0);
    (context, queue)
}

/// A program, its kernel, and the buffer that is set as the kernel's argument.
fn build(context: usize) -> (usize, usize, usize) {
    let source = c"kernel void store(global int *to) { *to = 42; }".as_ptr();
    let program = call!(clCreateProgramWithSource(context, 1, &raw const source, 0, 0));
    ok!(clBuildProgram(program, 0, 0, 0, 0, 0));
    let kernel = call!(clCreateKernel(program, c"store".as_ptr(), 0));
    let buffer = call!(clCreateBuffer(context, READ_WRITE, 4, 0, 0));
    ok!(clSetKernelArg(kernel, 0, size_of::<usize>(), &raw const buffer));
    (program, kernel, buffer)
}

fn launch(queue: usize, kernel: usize) {
    let threads = 1usize;
    ok!(clEnqueueNDRangeKernel(queue, kernel, 1, 0, &raw const threads, 0, 0, 0, 0));
}

fn marker(queue: usize) -> usize {
    let mut event = 0usize;
    ok!(clEnqueueMarkerWithWaitList(queue, 0, 0, &raw mut event));
    ok!(clWaitForEvents(1, &raw const event));
    event
}

pub fn queue_and_context() {
    let (context, queue) = open();
    call!(clReleaseCommandQueue(queue));
    ok!(clReleaseContext(context));
}

pub fn kernel_runs() {
    let (context, queue) = open();
    let (program, kernel, buffer) = build(context);
    // A release that only balances a retain ends nothing.
    ok!(clRetainContext(context));
    ok!(clReleaseContext(context));
    launch(queue, kernel);
    let mut value = 0;
    ok!(clEnqueueReadBuffer(queue, buffer, 1, 0, 4, &raw mut value, 0, 0, 0));
    assert_eq!(value, 42);

    ok!(clReleaseEvent(marker(queue)));
    ok!(clReleaseMemObject(buffer));
    ok!(clReleaseKernel(kernel));
    ok!(clReleaseProgram(program));
    ok!(clReleaseCommandQueue(queue));
    ok!(clReleaseContext(context));
    let log = testkit::DoorLog::current();
    assert_eq!(log.created(), ["context", "queue", "program", "kernel", "memory", "event"]);
}

pub fn platforms_are_as_named() {
    let mut errors: Vec<i32> =
        devices().into_iter().map(|device| device.err().unwrap_or(0)).collect();
    errors.sort_unstable();
    match testkit::driver().name() {
        "opencl-no-device" => assert_eq!(errors, [-1]),
        "opencl-failing" => assert_eq!(errors, [-6]),
        "pocl-among-broken" => assert_eq!(errors, [-6, -1, 0]),
        _ => {
            ok!(cuInit(0));
            assert!(errors.iter().all(|&error| error == 0), "{errors:?}");
        }
    }
}

pub fn context_before_queue() {
    call!(clReleaseContext(open().0));
}

pub fn context_before_event() {
    let (context, queue) = open();
    marker(queue);
    ok!(clReleaseCommandQueue(queue));
    call!(clReleaseContext(context));
}

pub fn program_before_kernel() {
    call!(clReleaseProgram(build(open().0).0));
}

pub fn buffer_before_sub_buffer() {
    const REGION: usize = 0x1220;
    let buffer = call!(clCreateBuffer(open().0, READ_WRITE, 8, 0, 0));
    let region = [0usize, 4];
    assert_ne!(call!(clCreateSubBuffer(buffer, READ_WRITE, REGION, region.as_ptr(), 0)), 0);
    call!(clReleaseMemObject(buffer));
}

pub fn queue_released_twice() {
    let (_, queue) = open();
    ok!(clReleaseCommandQueue(queue));
    call!(clReleaseCommandQueue(queue));
}

pub fn released_event_awaited() {
    let event = marker(open().1);
    ok!(clReleaseEvent(event));
    call!(clWaitForEvents(1, &raw const event));
}

pub fn released_argument_launched() {
    let (context, queue) = open();
    let (_, kernel, buffer) = build(context);
    ok!(clReleaseMemObject(buffer));
    launch(queue, kernel);
}
