//! Our objects in cudarc's and opencl3's calls, and theirs in ours, with no `unsafe` but theirs.

use std::sync::Arc;
use std::time::Duration;

use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
use cudarc::driver::CudaContext;
use lastcall::{ErrorKind, Runtime};
use opencl3::command_queue::CommandQueue;
use opencl3::memory::CL_MEM_READ_WRITE;
use testkit::{Case, case, cases};

use crate::rig::{self, Rig, churned, refused};

pub fn all() -> Vec<Case> {
    let cuda = cases![
        cudarc_is_ordered_with_our_queues,
        cudarcs_objects_are_adopted,
        slice_from_a_lent_queue_outlives_it
    ];
    let opencl = cases![opencl3_is_ordered_with_our_queues, opencl3s_objects_are_adopted];
    let mut all = vec![
        case!(bridge_of_the_other_backend_is_unsupported),
        case!(stream_that_cudarc_still_has_is_never_destroyed).cuda().without_door_check(),
        // cuBLAS retains the context through entry points that the door does not see.
        case!(cublas_multiplies_our_buffers).on(&["cuda"]).without_door_check(),
    ];
    all.extend(cuda.into_iter().map(Case::cuda).chain(opencl.into_iter().map(Case::opencl)));
    all
}

fn bridge_of_the_other_backend_is_unsupported() {
    let rig = Rig::new();
    let error = match rig.is_cuda() {
        true => refused(rig.queue.to_opencl3(), &["no opencl device"]),
        false => refused(rig.queue.to_cudarc(), &["no cuda device"]),
    };
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}

fn cudarc_is_ordered_with_our_queues() {
    let rig = Rig::new();
    let (program, values) = (rig.program(), Vec::from_iter(0..64));
    let bridge = rig.context.new_queue().unwrap().to_cudarc().unwrap();
    assert!(rig::current_context().is_null());
    let own = bridge.get().unwrap();
    let foreign = own.context().new_stream().unwrap();
    for stream in [own, foreign] {
        let from = rig.queue.upload(&values).unwrap();
        let [mut middle, mut to] = [(); 2].map(|()| rig.queue.alloc_zeroed(64).unwrap());
        rig::churn(&rig.queue, &program, &from, &mut middle, rig.rounds());
        let source = bridge.read(middle.slice(4..).unwrap()).unwrap();
        stream
            .memcpy_dtod(&source, &mut bridge.write(to.slice_mut(..60).unwrap()).unwrap())
            .unwrap();
        drop(source);
        drop(middle);
        assert_eq!(rig.queue.download(&to).unwrap()[..60], churned(&values[4..], rig.rounds()));
    }
    rig.assert_clean_shutdown();
}

fn stream_that_cudarc_still_has_is_never_destroyed() {
    let rig = Rig::in_runtime(Runtime::builder().deadline(Duration::from_secs(30)).build());
    let stream = rig.queue.to_cudarc().unwrap().get().unwrap();
    let report = rig.runtime.shutdown();
    assert!(report.abandoned().iter().any(|it| it.node().kind() == "queue"), "{report}");
    assert_eq!(stream.clone_dtoh(&stream.clone_htod(&[5u8]).unwrap()).unwrap(), [5]);
}

fn cudarcs_objects_are_adopted() {
    let runtime = Runtime::new();
    let theirs = CudaContext::new(0).unwrap();
    let stream = theirs.new_stream().unwrap();
    let slice = stream.clone_htod(&[1u32, 2]).unwrap();

    let context = runtime.adopt_cudarc_context(theirs).unwrap();
    let queue = context.adopt_cudarc_stream(stream).unwrap();
    let mut data = queue.adopt_cudarc_slice(slice).unwrap();
    let program = context.build(rig::source(rig::KERNELS)).unwrap();
    rig::add(&context.new_queue().unwrap(), &program, &mut data, 10).unwrap();
    assert_eq!(queue.download(&data).unwrap(), [11, 12]);
    if let Ok(second) = runtime.device("cuda:1") {
        let stream = CudaContext::new(0).unwrap().default_stream();
        refused(second.open().unwrap().adopt_cudarc_stream(stream), &["another context"]);
    }
    assert!(runtime.shutdown().is_clean());
}

fn slice_from_a_lent_queue_outlives_it() {
    let rig = Rig::new();
    let bridge = rig.context.new_queue().unwrap().to_cudarc().unwrap();
    let stream = bridge.get().unwrap();
    // cudarc orders its own slices between streams only in this mode.
    assert!(stream.context().is_managing_stream_synchronization());
    let data = rig.queue.adopt_cudarc_slice(stream.clone_htod(&[4u8, 2]).unwrap()).unwrap();
    drop((stream, bridge));
    assert!(rig.runtime.collect());
    assert_eq!(rig.queue.download(&data).unwrap(), [4, 2]);
    rig.assert_clean_shutdown();
}

fn cublas_multiplies_our_buffers() {
    let rig = Rig::new();
    let stream = rig.context.new_queue().unwrap().to_cudarc().unwrap();
    let blas = CudaBlas::new(stream.get().unwrap()).unwrap();
    let blas = rig.runtime.manage(blas).under(&stream).finish().unwrap();
    let arena = rig.queue.upload_nowait(&[1f32, 2., 3., 4., 10., 100.]).unwrap().into_view();
    let mut product = rig.queue.alloc_zeroed::<f32>(2).unwrap();
    let (transa, transb) = (CUBLAS_OP_N, CUBLAS_OP_N);
    let config = GemmConfig {
        transa,
        transb,
        m: 2,
        n: 1,
        k: 2,
        alpha: 1.,
        lda: 2,
        ldb: 2,
        beta: 0.,
        ldc: 2,
    };
    {
        let [a, b] = [0..4, 4..6].map(|range| stream.read(arena.slice(range).unwrap()).unwrap());
        let mut c = stream.write(&mut product).unwrap();
        // SAFETY: the matrices have the sizes that are given.
        blas.with(|blas| unsafe { blas.gemm(config, &a, &b, &mut c) }).unwrap().unwrap();
    }
    assert_eq!(rig.queue.download(&product).unwrap(), [310., 420.]);
    rig.assert_clean_shutdown();
}

fn opencl3_is_ordered_with_our_queues() {
    let rig = Rig::new();
    let (program, values) = (rig.program(), Vec::from_iter(0..64));
    let queue = rig.context.new_queue().unwrap();
    let theirs = queue.to_opencl3().unwrap();
    let context = rig.context.to_opencl3().unwrap();
    assert_eq!(context.with(|it| it.devices()[0].addr()).unwrap(), rig.context.device().raw());

    let from = rig.queue.upload(&values).unwrap();
    let [mut middle, mut to] = [(); 2].map(|()| rig.queue.alloc_zeroed::<u32>(64).unwrap());
    rig::churn(&rig.queue, &program, &from, &mut middle, rig.rounds());
    // Oclgrind is not thread-safe, and opencl3 does not take turns with the library's threads.
    assert!(testkit::driver().name() != "oclgrind" || rig.runtime.collect());
    {
        let source = queue.read_with_opencl3(middle.slice(4..).unwrap()).unwrap();
        let mut target = queue.write_with_opencl3(&mut to).unwrap();
        let (theirs, at) = (theirs.read().unwrap(), source.byte_offset());
        // SAFETY: both buffers have these 240 bytes, and opencl3 leaves them in place.
        unsafe {
            theirs.enqueue_copy_buffer(source.buffer(), target.buffer_mut(), at, 0, 240, &[])
        }
        .unwrap();
    }
    drop(middle);
    assert_eq!(rig.queue.download(&to).unwrap()[..60], churned(&values[4..], rig.rounds()));
    refused(queue.read_with_opencl3(to.slice(..0).unwrap()), &["no empty buffer"]);
    rig.assert_clean_shutdown();
}

fn opencl3s_objects_are_adopted() {
    let runtime = Runtime::new();
    let device = opencl3::device::Device::new(runtime.default_device().unwrap().raw() as _);
    let theirs = Arc::new(opencl3::context::Context::from_device(&device).unwrap());
    let their_queue = Arc::new(CommandQueue::create_default(&theirs, 0).unwrap());
    // SAFETY: no host pointer is passed, and the fill covers the buffer.
    let buffer = unsafe {
        let null = std::ptr::null_mut();
        let mut buffer =
            opencl3::memory::Buffer::create(&theirs, CL_MEM_READ_WRITE, 2, null).unwrap();
        their_queue.enqueue_fill_buffer(&mut buffer, &[3u32], 0, 8, &[]).unwrap();
        buffer
    };

    let context = runtime.adopt_opencl3_context(theirs).unwrap();
    let queue = context.adopt_opencl3_queue(their_queue.clone()).unwrap();
    let other = runtime.default_device().unwrap().open().unwrap();
    refused(other.adopt_opencl3_queue(their_queue), &["another context"]);
    let data = queue.adopt_opencl3_buffer(buffer).unwrap();
    assert_eq!(context.new_queue().unwrap().download(&data).unwrap(), [3, 3]);
    assert!(runtime.shutdown().is_clean());
}
