//! Launching kernels, and events.

use std::time::Duration;

use lastcall::{ArgList, Error, Grid, Local, Runtime, SliceMut, Source};
use testkit::{Case, DoorLog, case, cases};

use crate::buffers::Padded;
use crate::rig::{self, Dam, Rig, refused};

pub fn all() -> Vec<Case> {
    let mut all = cases![
        first_example_runs,
        grids_cover_three_dimensions,
        local_memory_is_shared_by_a_group,
        structs_and_long_argument_lists_arrive,
        list_may_be_longer_than_any_tuple,
        ranges_are_arguments_at_any_offset,
        one_kernel_is_launched_from_many_threads,
        large_groups_run,
        empty_grid_launches_nothing,
        bad_launches_are_refused_and_change_nothing,
        events_complete_and_measure_time,
    ];
    all.push(case!(queue_waits_for_an_event_of_another).on(rig::WITH_DAMS));
    all.push(case!(only_a_changed_buffer_is_set_again).opencl().env("DOOR_FAIL_NTH", "0"));
    all.push(case!(poll_that_says_complete_waits).opencl().env("DOOR_FAIL_NTH", "0"));
    all.push(case!(group_beyond_a_kernels_registers_is_refused).on(&["nvidia-opencl"]));
    all.push(case!(required_group_size_is_used).opencl());
    all
}

#[allow(clippy::undocumented_unsafe_blocks, reason = "it is the example as users see it")]
fn first_example_runs() {
    const CUDA_C: &str = r#"extern "C" __global__ void scale(float *data, float by, unsigned n) {
        unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) data[i] *= by;
    }"#;
    const OPENCL_C: &str = "kernel void scale(global float *data, float by, uint n) {
        if (get_global_id(0) < n) data[get_global_id(0)] *= by;
    }";
    let example = || -> lastcall::Result<()> {
        let runtime = Runtime::new();
        let device = runtime.default_device()?;
        let context = device.open()?;
        let queue = context.new_queue()?;
        let program = context.build(Source::new().cuda_c(CUDA_C).opencl_c(OPENCL_C))?;
        let scale = program.kernel("scale")?;
        let mut data = queue.upload(&[1.0f32, 2.0, 3.0])?;
        unsafe { queue.launch(&scale, Grid::threads(3), (&mut data, 2.0f32, 3u32))? };
        assert_eq!(queue.download(&data)?, [2.0, 4.0, 6.0]);

        let report = runtime.shutdown();
        assert!(report.is_clean());
        println!("{:?}", report.live_at_shutdown());
        assert!(matches!(queue.finish(), Err(lastcall::Error::ShutDown { .. })));

        let live: Vec<_> = report.live_at_shutdown().iter().map(|node| node.kind()).collect();
        assert_eq!(live, ["buffer", "kernel", "program", "queue", "context"]);
        assert!(report.released().iter().all(|node| node.file() == file!()));
        Ok(())
    };
    example().unwrap();
}

fn grids_cover_three_dimensions() {
    let rig = Rig::new();
    let kernel = rig.program().kernel("coordinates").unwrap();
    let grids = [
        (Grid::threads((37, 9, 3)), [37, 9, 3]),
        (Grid::threads([1, 70]), [1, 70, 1]),
        (Grid::threads([2, 1, 80]), [2, 1, 80]),
        (Grid::groups([2, 3, 2], [4, 2, 1]), [8, 6, 2]),
    ];
    for (grid, [width, height, depth]) in grids {
        let cells = 0..width * height * depth;
        let mut out = rig.queue.alloc_zeroed::<u32>(cells.len()).unwrap();
        // SAFETY: these are the kernel's parameters, and it checks its bounds.
        unsafe { rig.queue.launch(&kernel, grid, (&mut out, width, height, depth)) }.unwrap();
        let cell =
            |at: u32| at % width + 100 * (at / width % height) + 10_000 * (at / width / height);
        assert_eq!(
            rig.queue.download(&out).unwrap(),
            cells.map(cell).collect::<Vec<_>>(),
            "{grid:?}"
        );
    }
}

fn local_memory_is_shared_by_a_group() {
    let rig = Rig::new();
    let kernel = rig.program().kernel("sum_groups").unwrap();
    let input = rig.queue.upload(&(0..32u32).collect::<Vec<_>>()).unwrap();
    // On CUDA, more than the 48 KiB that a launch gets without asking.
    for len in [8, if rig.is_cuda() { 16_000 } else { 4_000 }] {
        let mut sums = rig.queue.alloc_zeroed::<u32>(4).unwrap();
        let args = (&input, &mut sums, Local::<u32>::new(len));
        // SAFETY: there is an input for each thread, a sum for each group, and room for a group.
        unsafe { rig.queue.launch(&kernel, Grid::groups(4, 8), args) }.unwrap();
        assert_eq!(rig.queue.download(&sums).unwrap(), [28, 92, 156, 220]);
    }
}

fn structs_and_long_argument_lists_arrive() {
    let rig = Rig::new();
    let (program, queue, one) = (rig.program(), &rig.queue, Grid::groups(1, 1));
    let (unpack, digits) = (program.kernel("unpack").unwrap(), program.kernel("digits").unwrap());
    let mut out = queue.alloc_zeroed::<u32>(15).unwrap();

    // SAFETY: these are the kernel's parameters, and it writes one element.
    unsafe { queue.launch(&unpack, one, (&mut out, Padded { low: 5, high: 700 })) }.unwrap();
    assert_eq!(queue.download(out.slice(..1).unwrap()).unwrap(), [705]);

    let tuple = (
        &mut out, 1u32, 2u32, 3u32, 4u32, 5u32, 6u32, 7u32, 8u32, 9u32, 10u32, 11u32, 12u32, 13u32,
        14u32, 15u32,
    );
    // SAFETY: these are the kernel's parameters, and it writes 15 elements.
    unsafe { queue.launch(&digits, one, tuple) }.unwrap();
    assert_eq!(queue.download(&out).unwrap(), (1..16).collect::<Vec<_>>());

    let mut list = ArgList::new();
    list.push(&mut out);
    (20..35u32).for_each(|digit| _ = list.push(digit));
    // SAFETY: as above.
    unsafe { queue.launch(&digits, one, list) }.unwrap();
    assert_eq!(queue.download(&out).unwrap(), (20..35).collect::<Vec<_>>());
}

fn list_may_be_longer_than_any_tuple() {
    let rig = Rig::new();
    let params: String = (0..20).map(|at| format!(", unsigned p{at}")).collect();
    let body: String = (0..20).map(|at| format!("out[{at}] = p{at}; ")).collect();
    let text = format!("{}KERNEL many(GLOBAL unsigned *out{params}) {{ {body}}}", rig::KERNELS);
    let kernel = rig.context.build(rig::source(&text)).unwrap().kernel("many").unwrap();
    let (mut out, mut list) = (rig.queue.alloc_zeroed::<u32>(20).unwrap(), ArgList::new());
    list.push(&mut out);
    (100..120u32).for_each(|value| _ = list.push(value));
    // SAFETY: these are the kernel's parameters, and it writes 20 elements.
    unsafe { rig.queue.launch(&kernel, Grid::groups(1, 1), list) }.unwrap();
    assert_eq!(rig.queue.download(&out).unwrap(), (100..120).collect::<Vec<_>>());
}

fn ranges_are_arguments_at_any_offset() {
    let rig = Rig::new();
    let kernel = rig.program().kernel("churn").unwrap();
    let values: Vec<u32> = (0..1100).collect();
    let from = rig.queue.upload(&values).unwrap();
    for (a, b) in [(0, 1024), (1024, 0), (3, 1024), (1024, 5), (7, 1)] {
        let mut to = rig.queue.alloc_zeroed::<u32>(1100).unwrap();
        let args = (from.slice(a..a + 10).unwrap(), to.slice_mut(b..b + 10).unwrap(), 1u32, 10u32);
        // SAFETY: these are the kernel's parameters, and it stays within 10 elements of each.
        unsafe { rig.queue.launch(&kernel, Grid::threads(10), args) }.unwrap();
        let mut expected = vec![0; 1100];
        expected[b..b + 10].copy_from_slice(&rig::churned(&values[a..a + 10], 1));
        assert_eq!(rig.queue.download(&to).unwrap(), expected, "from {a} to {b}");
    }
    rig.assert_clean_shutdown();
}

fn one_kernel_is_launched_from_many_threads() {
    let rig = Rig::new();
    let kernel = rig.program().kernel("add").unwrap();
    std::thread::scope(|scope| {
        for amount in 1..=6u32 {
            let queue =
                if amount % 2 == 0 { rig.queue.clone() } else { rig.context.new_queue().unwrap() };
            let kernel = &kernel;
            scope.spawn(move || {
                let mut data = queue.alloc_zeroed::<u32>(4).unwrap();
                for _ in 0..100 {
                    // SAFETY: these are the kernel's parameters, and it stays within 4 elements.
                    unsafe { queue.launch(kernel, Grid::threads(4), (&mut data, amount, 4u32)) }
                        .unwrap();
                }
                assert_eq!(queue.download(&data).unwrap(), [amount * 100; 4]);
            });
        }
    });
}

/// NVIDIA's OpenCL says 256 for every kernel, and rusticl 32.
fn large_groups_run() {
    let rig = Rig::new();
    let add = rig.program().kernel("add").unwrap();
    let mut data = rig.queue.alloc_zeroed::<u32>(2048).unwrap();
    for size in [64, 512, 1024] {
        let grid = Grid::groups(2048 / size, size);
        // SAFETY: these are the kernel's parameters, and it stays within 2048 elements.
        unsafe { rig.queue.launch(&add, grid, (&mut data, 1u32, 2048u32)) }.unwrap();
    }
    assert_eq!(rig.queue.download(&data).unwrap(), [3; 2048]);
}

fn group_beyond_a_kernels_registers_is_refused() {
    let rig = Rig::new();
    let text = "kernel void heavy(global float *data, int rounds) {
        float v[120];
        #pragma unroll
        for (int i = 0; i < 120; i++) v[i] = data[i];
        for (int round = 0; round < rounds; round++) {
            #pragma unroll
            for (int i = 0; i < 120; i++) v[i] = v[i] * v[(i + 7) % 120] + 1.0f;
        }
        #pragma unroll
        for (int i = 0; i < 120; i++) data[i] = v[i];
    }";
    let heavy = rig.context.build(rig::source(text)).unwrap().kernel("heavy").unwrap();
    let mut data = rig.queue.alloc_zeroed::<f32>(120).unwrap();
    // SAFETY: these are the kernel's parameters, and it stays within 120 elements.
    let launched = unsafe { rig.queue.launch(&heavy, Grid::groups(1, 1024), (&mut data, 1)) };
    refused(launched, &["too large for this kernel"]);
    rig.assert_usable();
    rig.assert_clean_shutdown();
}

fn poll_that_says_complete_waits() {
    let rig = Rig::new();
    let event = rig.queue.record().unwrap();
    let before = DoorLog::current().calls().len();
    assert!(event.wait_timeout(rig::PATIENCE).unwrap());
    assert!(DoorLog::current().calls()[before..].contains(&"clWaitForEvents"));
}

fn empty_grid_launches_nothing() {
    let rig = Rig::new();
    let kernel = rig.program().kernel("add").unwrap();
    let (mut data, mut empty) =
        (rig.queue.upload(&[1u32]).unwrap(), rig.queue.upload::<u32>(&[]).unwrap());
    // SAFETY: these are the kernel's parameters, and it stays within the lengths given.
    unsafe {
        for grid in [Grid::threads(0), Grid::threads((4, 0)), Grid::groups(0, 8)] {
            rig.queue.launch(&kernel, grid, (&mut data, 5u32, 1u32)).unwrap();
        }
        rig.queue.launch(&kernel, Grid::threads(1), (&mut empty, 5u32, 0u32)).unwrap();
    }
    assert_eq!(rig.queue.download(&data).unwrap(), [1]);
}

fn bad_launches_are_refused_and_change_nothing() {
    let rig = Rig::new();
    let (program, queue, one) = (rig.program(), &rig.queue, Grid::threads(1));
    let (add, sum) = (program.kernel("add").unwrap(), program.kernel("sum_groups").unwrap());
    let (mut data, other) = (queue.upload(&[1u32]).unwrap(), queue.upload(&[1u32]).unwrap());
    let too_large = Grid::groups(1, 1 << 20);
    // SAFETY: every one of these is refused, and so runs nothing.
    unsafe {
        refused(queue.launch(&add, one, (&mut data, 1u32)), &["add", "takes 3", "given 2"]);
        refused(queue.launch(&add, one, (&mut data, 1u32, 1u32, 1u32)), &["given 4"]);
        refused(
            queue.launch(&add, one, (&mut data, 1u64, 1u32)),
            &["argument 1", "8 bytes", "4 bytes"],
        );
        refused(queue.launch(&add, one, (1u32, 1u32, 1u32)), &["argument 0"]);
        refused(queue.launch(&add, one, (&mut data, &other, 1u32)), &["argument 1 is a buffer"]);
        refused(queue.launch(&add, too_large, (&mut data, 1u32, 1u32)), &["too large"]);
        refused(queue.launch(&add, Grid::groups(1, 0), (&mut data, 1u32, 1u32)), &["no thread"]);
        refused(queue.launch(&add, Grid::threads(-1), (&mut data, 1u32, 1u32)), &["negative"]);
        refused(
            queue.launch(&add, Grid::threads(usize::MAX), (&mut data, 1u32, 1u32)),
            &["too many"],
        );
        let args = (&other, &mut data, Local::<u64>::new(usize::MAX));
        refused(queue.launch(&sum, one, args), &["local memory"]);
    }
    rig::add(queue, &program, &mut data, 1).unwrap();
    assert_eq!(queue.download(&data).unwrap(), [2]);
}

fn required_group_size_is_used() {
    let rig = Rig::new();
    let text = "kernel __attribute__((reqd_work_group_size(3, 1, 1)))
        void size(global uint *out) { out[get_global_id(0)] = get_local_size(0); }";
    let kernel = rig.context.build(rig::source(text)).unwrap().kernel("size").unwrap();
    let mut out = rig.queue.alloc_zeroed::<u32>(6).unwrap();
    // SAFETY: five threads round up to two groups of three, and there is room for six.
    unsafe {
        refused(
            rig.queue.launch(&kernel, Grid::groups(1, 2), (&mut out,)),
            &["requires a group of [3, 1, 1]"],
        );
        rig.queue.launch(&kernel, Grid::threads(5), (&mut out,)).unwrap();
    }
    assert_eq!(rig.queue.download(&out).unwrap(), [3; 6]);
}

fn events_complete_and_measure_time() {
    let rig = Rig::new();
    let (program, queue) = (rig.program(), &rig.queue);
    let (from, mut to) = (queue.upload(&[1u32; 64]).unwrap(), queue.alloc_zeroed(64).unwrap());
    let start = queue.record().unwrap();
    rig::churn(queue, &program, &from, &mut to, rig.rounds());
    let end = queue.record().unwrap();
    // Nothing flushes or waits, so this also shows that work starts by itself.
    assert!(end.wait_timeout(rig::PATIENCE).unwrap());
    assert!(start.is_complete().unwrap());
    end.wait().unwrap();

    match end.elapsed_since(&start) {
        // These two give markers no time, though a later rusticl may.
        Err(Error::Unsupported { reason, .. })
            if matches!(testkit::driver().name(), "rusticl" | "intel2021") =>
        {
            assert!(reason.contains("does not time"), "{reason}");
        }
        elapsed => {
            let elapsed = elapsed.unwrap();
            assert!(elapsed > Duration::ZERO && elapsed < rig::PATIENCE, "{elapsed:?}");
            assert_eq!(start.elapsed_since(&end).unwrap(), Duration::ZERO);
        }
    }
    let foreign = Rig::new().queue.record().unwrap();
    assert!(matches!(end.elapsed_since(&foreign), Err(Error::WrongContext { .. })));
}

fn queue_waits_for_an_event_of_another() {
    let rig = Rig::new();
    let second = rig.context.new_queue().unwrap();
    let dam = Dam::new(&rig.context, &rig.queue);
    second.wait_for(&rig.queue.record().unwrap()).unwrap();
    let after = second.record().unwrap();
    assert!(!after.wait_timeout(Duration::from_millis(50)).unwrap());
    assert!(!after.is_complete().unwrap());
    drop(dam);
    assert!(after.wait_timeout(Duration::MAX).unwrap());
}

fn only_a_changed_buffer_is_set_again() {
    let rig = Rig::new();
    let kernel = rig.program().kernel("add").unwrap();
    let set =
        || DoorLog::current().calls().iter().filter(|&&call| call == "clSetKernelArg").count();
    let arguments_set_for = |data: SliceMut<'_, u32>| {
        let before = set();
        // SAFETY: these are the kernel's parameters, and it stays within one element.
        unsafe { rig.queue.launch(&kernel, Grid::threads(1), (data, 1u32, 1u32)) }.unwrap();
        set() - before
    };
    // A new buffer often gets the handle of the one before it.
    for _ in 0..4 {
        let mut data = rig.queue.alloc_zeroed::<u32>(2048).unwrap();
        let counts = [0, 0, 1024, 1024, 0, 0]
            .map(|start| arguments_set_for(data.slice_mut(start..).unwrap()));
        assert_eq!(counts, [3, 2, 3, 3, 3, 2]);
        let data = rig.queue.download(&data).unwrap();
        assert_eq!((data[0], data[1024]), (4, 2));
    }
}
