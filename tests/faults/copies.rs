//! Waits fail while a copy is still queued. Its host memory must stay the driver's.

use std::ffi::CStr;
use std::thread;
use std::time::Duration;

use cl3::error_codes::{CL_OUT_OF_HOST_MEMORY, CL_OUT_OF_RESOURCES};
use lastcall::{Error, Result, Runtime};
use testkit::{Case, case};

use crate::forced;
use crate::rig::{Dam, Rig, refused};

const CUDA_ERROR_UNKNOWN: i32 = 999;

pub fn all() -> Vec<Case> {
    vec![
        case!(read_outlasts_failing_waits).on(&["standin", "pocl", "pocl7"]),
        case!(write_outlasts_failing_waits).on(&["standin", "pocl", "pocl7"]),
        case!(read_outlasts_an_opencl_fault).on(&["pocl", "pocl7"]),
        case!(pinned_memory_outlasts_an_opencl_fault).on(&["pocl", "pocl7"]).without_door_check(),
    ]
}

fn failing_wait(rig: &Rig) -> (&'static CStr, i32) {
    if rig.is_cuda() {
        (c"cuStreamSynchronize", CUDA_ERROR_UNKNOWN)
    } else {
        (c"clWaitForEvents", CL_OUT_OF_HOST_MEMORY)
    }
}

/// Runs `copy` behind a dam, which opens once `function` has failed twenty times.
fn copy_while_failing(
    rig: &Rig,
    (function, code): (&CStr, i32),
    copy: impl FnOnce() -> Result<()> + Send,
) -> Result<()> {
    let dam = Dam::new(&rig.context, &rig.queue);
    forced::fail(function, code, u32::MAX);
    thread::scope(|scope| {
        let copier = scope.spawn(copy);
        while !copier.is_finished() && forced::failures_left() > u32::MAX - 20 {
            thread::sleep(Duration::from_millis(1));
        }
        let returned_early = copier.is_finished();
        forced::fail(function, code, 0);
        drop(dam);
        assert!(!returned_early, "the call returned while its copy was queued");
        copier.join().unwrap()
    })
}

// The host's side is pinned in these, since CUDA may finish any other copy before it returns.
fn read_outlasts_failing_waits() {
    let rig = Rig::new();
    let data = rig.queue.upload(&[7u32; 4]).unwrap();
    let mut host = rig.context.alloc_pinned::<u32>(4).unwrap();
    copy_while_failing(&rig, failing_wait(&rig), || rig.queue.read(&data, &mut host.write()?))
        .unwrap();
    assert_eq!(*host.read().unwrap(), [7; 4]);
    rig.assert_clean_shutdown();
}

fn write_outlasts_failing_waits() {
    let rig = Rig::new();
    let mut data = rig.queue.upload(&[7u32; 4]).unwrap();
    let host = rig.context.alloc_pinned::<u32>(4).unwrap();
    copy_while_failing(&rig, failing_wait(&rig), || rig.queue.write(&mut data, &host.read()?))
        .unwrap();
    assert_eq!(rig.queue.download(&data).unwrap(), [0; 4]);
    rig.assert_clean_shutdown();
}

fn read_outlasts_an_opencl_fault() {
    let rig = Rig::new();
    let data = rig.queue.upload(&[7u32; 4]).unwrap();
    let mut host = [0; 4];
    let fault = (c"clWaitForEvents", CL_OUT_OF_RESOURCES);
    let error = copy_while_failing(&rig, fault, || rig.queue.read(&data, &mut host)).unwrap_err();
    assert!(matches!(error, Error::DeviceFault { .. }), "{error}");
    assert_eq!(host, [7; 4], "the copy has run");
}

fn pinned_memory_outlasts_an_opencl_fault() {
    let rig = Rig::in_runtime(Runtime::builder().deadline(Duration::from_secs(2)).build());
    let data = rig.queue.upload(&[7u32; 4]).unwrap();
    let host = rig.context.alloc_pinned::<u32>(4).unwrap();
    let dam = Dam::new(&rig.context, &rig.queue);
    let transfer = rig.queue.read_async(&data, host).unwrap();
    forced::fail(c"clWaitForEvents", CL_OUT_OF_RESOURCES, 1);
    refused(transfer.event().wait(), &["faulted"]);
    // As after a real fault, the queue cannot be polled any more.
    forced::fail(c"clEnqueueMarkerWithWaitList", CL_OUT_OF_HOST_MEMORY, u32::MAX);

    let report = rig.runtime.shutdown();
    let mut abandoned = report.abandoned().iter().map(|incident| incident.node().kind());
    assert!(abandoned.any(|kind| kind == "pinned memory"), "{report}");
    // The copy stays queued to the end, since nothing could wait for it now.
    std::mem::forget(dam);
}
