//! Memory runs out, on the device and in a kernel's heap.

use lastcall::{Error, Grid, Limit, Source};
use testkit::{Case, DoorLog, case};

use crate::forced;
use crate::rig::{Rig, refused};

pub fn all() -> Vec<Case> {
    vec![
        case!(oversized_allocation_is_refused_with_its_size),
        case!(oversized_pinned_allocation_is_refused),
        case!(retry_after_a_drop_succeeds).cuda(),
        case!(shortage_around_a_copied_slice_never_repeats_its_kernel).on(&["pocl"]),
        case!(larger_heap_lets_malloc_succeed).cuda(),
        case!(spent_heap_returns_null_and_its_use_faults).cuda().without_door_check(),
        case!(limits_are_unsupported).opencl(),
    ]
}

fn oversized_allocation_is_refused_with_its_size() {
    let rig = Rig::new();
    let bytes = rig.context.device().memory() as usize * 2;
    let error = refused(rig.queue.alloc_zeroed::<u8>(bytes), &[&bytes.to_string()]);
    let Error::OutOfMemory { requested, free, .. } = error else { panic!("{error}") };
    assert_eq!((requested, free.is_some()), (bytes as u64, rig.is_cuda()));
    rig.assert_usable();
    rig.assert_clean_shutdown();
}

fn oversized_pinned_allocation_is_refused() {
    let rig = Rig::new();
    for bytes in [1 << 46, isize::MAX as usize] {
        let error = refused(rig.context.alloc_pinned::<u8>(bytes), &[&bytes.to_string()]);
        assert!(matches!(error, Error::OutOfMemory { .. }), "{error}");
    }
    rig.assert_usable();
    rig.assert_clean_shutdown();
}

fn retry_after_a_drop_succeeds() {
    let rig = Rig::new();
    let second = rig.context.new_queue().unwrap();
    let most = rig.context.free_memory().unwrap().unwrap() as usize / 5 * 3;
    let mut hog = rig.queue.alloc_uninit::<u8>(most).unwrap();
    // A buffer that two queues use is released later by a thread of the library, and one that
    // a single queue uses is freed in that queue's order. The retry must wait for either.
    for is_shared in [true, false] {
        let error = refused(second.alloc_uninit::<u8>(most), &[&most.to_string(), "are free"]);
        assert!(matches!(error, Error::OutOfMemory { free: Some(free), .. } if free < most as u64));
        rig.assert_usable();
        rig.queue.fill(hog.slice_mut(..1 << 20).unwrap(), 1).unwrap();
        if is_shared {
            second.download(hog.slice(..1).unwrap()).unwrap();
        }
        drop(hog);
        hog = second.alloc_uninit::<u8>(most).unwrap();
    }
    rig.assert_clean_shutdown();
}

fn shortage_around_a_copied_slice_never_repeats_its_kernel() {
    let rig = Rig::new();
    let text = "kernel void count(global uint *slice, global uint *runs) { *slice = ++*runs; }";
    let kernel = rig.context.build(Source::new().opencl_c(text)).unwrap().kernel("count").unwrap();
    // The copy before the kernel is tried again, and the one after it is not.
    for spared in [0, 1] {
        let [mut data, mut runs] = [2, 1].map(|len| rig.queue.alloc_zeroed::<u32>(len).unwrap());
        forced::spare(spared);
        forced::fail(c"clEnqueueCopyBuffer", cl3::error_codes::CL_MEM_OBJECT_ALLOCATION_FAILURE, 1);
        let args = (data.slice_mut(1..).unwrap(), &mut runs);
        // SAFETY: the kernel writes the first element of each of its two buffers.
        let launched = unsafe { rig.queue.launch(&kernel, Grid::exact(1), args) };
        assert_eq!(rig.queue.download(&runs).unwrap(), [1]);
        assert_eq!((launched.is_ok(), forced::failures_left()), (spared == 0, 0));
    }
    rig.assert_clean_shutdown();
}

const WANTED: usize = 32 << 20;

/// Has a kernel allocate [`WANTED`] bytes, and returns whether it got them.
fn allocate_in_kernel(rig: &Rig, checks: bool) -> lastcall::Result<bool> {
    let text = r#"extern "C" __global__ void take(unsigned *got, unsigned long long bytes, unsigned checks) {
        volatile char *memory = (volatile char *)malloc(bytes);
        *got = memory != 0;
        if (memory || !checks) memory[16] = 1;
        free((void *)memory);
    }"#;
    let kernel = rig.context.build(Source::new().cuda_c(text))?.kernel("take")?;
    let mut got = rig.queue.alloc_zeroed::<u32>(1)?;
    // SAFETY: these are the kernel's parameters, and the device stops a write through null.
    unsafe {
        rig.queue.launch(&kernel, Grid::groups(1, 1), (&mut got, WANTED as u64, u32::from(checks)))
    }?;
    Ok(rig.queue.download(&got)? == [1])
}

fn larger_heap_lets_malloc_succeed() {
    let rig = Rig::new();
    for (limit, bytes) in [(Limit::HeapBytes, 2 * WANTED), (Limit::StackBytes, 4096)] {
        assert!(rig.context.limit(limit).unwrap() < bytes);
        rig.context.set_limit(limit, bytes).unwrap();
        assert!(rig.context.limit(limit).unwrap() >= bytes);
    }
    assert!(allocate_in_kernel(&rig, false).unwrap());
    rig.assert_clean_shutdown();
}

fn spent_heap_returns_null_and_its_use_faults() {
    let rig = Rig::new();
    assert!(rig.context.limit(Limit::HeapBytes).unwrap() < WANTED);
    assert!(!allocate_in_kernel(&rig, true).unwrap());
    refused(
        allocate_in_kernel(&rig, false),
        &["CUDA_ERROR_ILLEGAL_ADDRESS", "take at", "Limit::HeapBytes"],
    );
    assert_eq!(rig.runtime.shutdown().failed().len(), 1);
    DoorLog::current().check_order().unwrap();
}

fn limits_are_unsupported() {
    let rig = Rig::new();
    assert!(matches!(rig.context.limit(Limit::HeapBytes), Err(Error::Unsupported { .. })));
    refused(rig.context.set_limit(Limit::StackBytes, 1), &["OpenCL has no"]);
}
