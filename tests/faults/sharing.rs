//! Buffers that move between queues, threads, contexts and backends.

use std::sync::Arc;
use std::time::Duration;

use lastcall::{Backend, Buffer, Error, Grid, Program, Queue, Runtime};
use testkit::{Case, DoorLog, Trial, case};

use crate::rig::{self, Dam, Rig, churned, refused};

pub fn all() -> Vec<Case> {
    let mut all = vec![
        case!(data_passes_through_every_device_in_every_order).on(&["everything"]),
        case!(queue_waits_for_an_event_of_any_context).on(&["everything"]),
        case!(foreign_handle_is_an_error_that_names_both).on(&["everything"]),
        case!(hung_backend_does_not_stop_the_other)
            .on(&["everything"])
            .env("DOOR_HANG", "clReleaseMemObject")
            .without_door_check(),
        case!(large_copy_between_contexts_is_whole).on(&["standin", "cuda", "pocl"]),
        case!(copy_between_cuda_contexts_is_direct_and_ordered)
            .on(&["standin"])
            .env("DOOR_FAIL_NTH", "0"),
        case!(linked_cards_are_given_access_once).on(&["standin"]).env("DOOR_FAIL_NTH", "0"),
        case!(large_copy_between_backends_is_whole).on(&["everything"]),
    ];
    all.extend(between_queues());
    all
}

pub fn trials() -> Vec<Trial> {
    between_queues().into_iter().filter_map(Case::sanitized).collect()
}

fn between_queues() -> [Case; 3] {
    [
        case!(shared_buffers_survive_early_drops),
        case!(queues_wait_for_each_others_reads_and_writes).on(rig::WITH_DAMS),
        case!(a_hundred_queues_share_a_buffer).on(rig::WITH_DAMS),
    ]
}

fn every_device(runtime: &Runtime) -> Vec<Rig> {
    let rigs: Vec<_> =
        runtime.devices().unwrap().iter().map(|device| Rig::on(runtime, device)).collect();
    assert!(rigs.iter().any(Rig::is_cuda) && !rigs.iter().all(Rig::is_cuda));
    rigs
}

fn data_passes_through_every_device_in_every_order() {
    /// Takes `data` on through each order of the `rest`, and returns how many there were.
    fn visit(data: &Buffer<u32>, expected: &[u32], rest: &[&(Rig, Program)]) -> usize {
        let step = |at: usize| {
            let (rig, program) = rest[at];
            let (here, mut next) =
                (rig.queue.import(data).unwrap(), rig.queue.alloc_uninit(data.len()).unwrap());
            rig::churn(&rig.queue, program, &here, &mut next, 1);
            let expected = churned(expected, 1);
            if rest.len() == 1 {
                assert_eq!(rig.queue.download(&next).unwrap(), expected);
                return 1;
            }
            visit(&next, &expected, &[&rest[..at], &rest[at + 1..]].concat())
        };
        (0..rest.len()).map(step).sum()
    }
    let runtime = Runtime::new();
    let with_program = |rig: Rig| {
        let program = rig.program();
        (rig, program)
    };
    let rigs: Vec<_> = every_device(&runtime).into_iter().map(with_program).collect();
    let start = rigs[0].0.queue.upload(&[1, 2, 3]).unwrap();
    let orders = visit(&start, &[1, 2, 3], &rigs.iter().collect::<Vec<_>>());
    assert_eq!(orders, (1..=rigs.len()).product());
    rigs[0].0.assert_clean_shutdown();
}

fn queue_waits_for_an_event_of_any_context() {
    let rigs = every_device(&Runtime::new());
    for source in &rigs {
        let program = source.program();
        let (from, mut to) =
            (source.queue.upload(&[1u32; 8]).unwrap(), source.queue.alloc_zeroed(8).unwrap());
        for waiter in &rigs {
            rig::churn(&source.queue, &program, &from, &mut to, source.rounds());
            let event = source.queue.record().unwrap();
            waiter.queue.wait_for(&event).unwrap();
            waiter.queue.finish().unwrap();
            assert!(event.is_complete().unwrap());
        }
    }
}

fn copy_between_cuda_contexts_is_direct_and_ordered() {
    let source = Rig::new();
    let mut from = source.queue.upload(&[0u32; 4]).unwrap();
    for (value, id, function) in
        [(1, "cuda:0", "cuMemcpyDtoDAsync_v2"), (2, "cuda:1", "cuMemcpyPeerAsync")]
    {
        let runtime = Runtime::new();
        let target = Rig::on(&runtime, &runtime.device(id).unwrap());
        let hold = rig::Hold::new(&source.context);
        hold.block(&source.queue);
        source.queue.fill(&mut from, value).unwrap();
        let before = DoorLog::current().calls().len();
        let copy = std::thread::scope(|scope| {
            let copier = scope.spawn(|| target.queue.import(from.slice(1..).unwrap()).unwrap());
            std::thread::sleep(Duration::from_millis(50));
            drop(hold);
            copier.join().unwrap()
        });
        let log = DoorLog::current();
        let calls = &log.calls()[before..];
        assert!(calls.contains(&function) && !calls.contains(&"cuMemcpyDtoHAsync_v2"), "{calls:?}");
        assert_eq!(target.queue.download(&copy).unwrap(), [value; 3]);
    }
}

fn large_copy_between_backends_is_whole() {
    let runtime = Runtime::new();
    let [cuda, opencl] =
        ["cuda:0", "opencl:0"].map(|id| Rig::on(&runtime, &runtime.device(id).unwrap()));
    let values: Vec<u32> = (0..(3 << 20) + 5).collect();
    let there = opencl.queue.import(&cuda.queue.upload(&values).unwrap()).unwrap();
    let back = cuda.queue.import(there.slice(1..).unwrap()).unwrap();
    assert!(cuda.queue.download(&back).unwrap() == values[1..]);
    cuda.assert_clean_shutdown();
}

fn foreign_handle_is_an_error_that_names_both() {
    let runtime = Runtime::new();
    let [cuda, opencl] =
        ["cuda:0", "opencl:0"].map(|id| Rig::on(&runtime, &runtime.device(id).unwrap()));
    let elsewhere = Runtime::new();
    let same_device = Rig::on(&elsewhere, &elsewhere.device("cuda:0").unwrap());
    let kernel = cuda.program().kernel("add").unwrap();
    let mut own = cuda.queue.upload(&[1u32]).unwrap();

    for (other, name) in
        [(&opencl, "of runtime 1 on opencl:0"), (&same_device, "of runtime 2 on cuda:0")]
    {
        let (mut buffer, foreign_kernel) =
            (other.queue.upload(&[1u32]).unwrap(), other.program().kernel("add").unwrap());
        let both = ["of runtime 1 on cuda:0", name];
        // SAFETY: both launches are refused, and so run nothing.
        let errors = unsafe {
            [
                refused(
                    cuda.queue.launch(&kernel, Grid::threads(1), (&mut buffer, 1u32, 1u32)),
                    &both,
                ),
                refused(
                    cuda.queue.launch(&foreign_kernel, Grid::threads(1), (&mut own, 1u32, 1u32)),
                    &both,
                ),
            ]
        };
        assert!(matches!(errors[0], Error::WrongContext { kind: "buffer", .. }));
        assert!(matches!(errors[1], Error::WrongContext { kind: "kernel", .. }));
        refused(cuda.queue.write(&mut buffer, &[2]), &both);
        assert_eq!(other.queue.download(&buffer).unwrap(), [1]);
    }
    assert_eq!(cuda.queue.download(&own).unwrap(), [1]);
}

fn hung_backend_does_not_stop_the_other() {
    let runtime = Runtime::builder().deadline(Duration::from_secs(8)).build();
    let [cuda, opencl] =
        ["cuda:0", "opencl:0"].map(|id| Rig::on(&runtime, &runtime.device(id).unwrap()));
    cuda.context.set_label("cuda");
    assert_eq!(opencl.context.device().backend(), Backend::OpenCl);
    let _fine = cuda.queue.upload(&[1u8]).unwrap();
    // These are newer, so their releases come first, and each of them hangs.
    let _hanging: Vec<_> = (0..200).map(|_| opencl.queue.upload(&[1u8]).unwrap()).collect();

    let report = runtime.shutdown();
    let released: Vec<_> =
        report.released().iter().map(|node| (node.kind(), node.label())).collect();
    assert_eq!(
        released,
        [("buffer", None), ("queue", None), ("context", Some("cuda"))],
        "{report}"
    );
    assert_eq!(report.abandoned().len(), 202);
    DoorLog::current().check_order().unwrap();
    // SAFETY: `_exit` has no precondition. The hung threads would race with the drivers' exit.
    unsafe { libc::_exit(0) };
}

fn large_copy_between_contexts_is_whole() {
    let (from, to) = (Rig::new(), Rig::new());
    let data: Vec<u64> = (0..5 << 20).collect();
    let source = from.queue.upload(&data).unwrap();
    let mut target = to.queue.alloc_zeroed(data.len()).unwrap();
    to.queue.copy(source.slice(3..).unwrap(), target.slice_mut(..data.len() - 3).unwrap()).unwrap();
    let copied = to.queue.download(&target).unwrap();
    assert!(copied[..data.len() - 3] == data[3..] && copied[data.len() - 3..] == [0; 3]);
}

fn shared_buffers_survive_early_drops() {
    let rig = Rig::new();
    let (values, rounds) = ((0..64).collect::<Vec<u32>>(), rig.rounds());
    let expected = churned(&churned(&churned(&values, rounds), rounds), rounds);
    // Made first, since compute-sanitizer takes a stream that is made after a synchronization
    // for one that is not ordered after it.
    let queues = [(); 4].map(|()| [(); 2].map(|()| rig.context.new_queue().unwrap()));
    let mut input = rig.queue.alloc_zeroed(64).unwrap();
    rig::churn(&rig.queue, &rig.program(), &rig.queue.upload(&values).unwrap(), &mut input, rounds);

    let work = |(input, [first, second]): (Arc<Buffer<u32>>, [Queue; 2])| {
        let program = rig.program();
        let [mut middle, mut last] = [(); 2].map(|()| first.alloc_zeroed(64).unwrap());
        rig::churn(&first, &program, &input, &mut middle, rounds);
        rig::churn(&second, &program, &middle, &mut last, rounds);
        drop((input, middle, program, first, second));
        // Memory that was freed early would be given out here, and overwritten.
        drop([(); 4].map(|()| rig.queue.alloc_zeroed::<u32>(64).unwrap()));
        last
    };
    let shares = std::iter::repeat_n(Arc::new(input), 4).zip(queues);
    std::thread::scope(|scope| {
        let threads: Vec<_> = shares.map(|share| scope.spawn(|| work(share))).collect();
        for thread in threads {
            assert_eq!(rig.queue.download(&thread.join().unwrap()).unwrap(), expected);
        }
    });
    rig.assert_clean_shutdown();
}

fn queues_wait_for_each_others_reads_and_writes() {
    let rig = Rig::new();
    let [reader, writer] = [(); 2].map(|()| rig.context.new_queue().unwrap());
    let [mut shared, mut seen] = [(); 2].map(|()| rig.queue.upload(&[0u32; 4]).unwrap());
    // Run alone first, since a driver may wait for the device while it loads its own kernels.
    rig.queue.fill(&mut seen, 3).unwrap();
    reader.copy(&shared, &mut seen).unwrap();
    reader.finish().unwrap();

    let dam = Dam::new(&rig.context, &rig.queue);
    rig.queue.fill(&mut shared, 1).unwrap();
    reader.copy(&shared, &mut seen).unwrap();
    writer.fill(&mut shared, 2).unwrap();
    assert!(!writer.record().unwrap().wait_timeout(Duration::from_millis(50)).unwrap());
    drop(dam);
    assert_eq!(writer.download(&seen).unwrap(), [1; 4]);
    assert_eq!(reader.download(&shared).unwrap(), [2; 4]);
}

fn a_hundred_queues_share_a_buffer() {
    let rig = Rig::new();
    // compute-sanitizer takes a buffer that is older than its queue for one not yet allocated.
    let queues: Vec<_> = (0..100).map(|_| rig.context.new_queue().unwrap()).collect();
    let (program, mut counter) = (rig.program(), rig.queue.upload(&[0u32]).unwrap());
    let mut copies = rig.queue.alloc_zeroed::<u32>(100).unwrap();
    for (at, queue) in queues.iter().enumerate() {
        rig::add(queue, &program, &mut counter, 1).unwrap();
        queues[99 - at].copy(&counter, copies.slice_mut(at..=at).unwrap()).unwrap();
    }
    drop((queues, counter));
    assert_eq!(rig.queue.download(&copies).unwrap(), (1..=100).collect::<Vec<_>>());
    rig.assert_clean_shutdown();
}

fn linked_cards_are_given_access_once() {
    let runtime = Runtime::new();
    let [first, second] =
        ["cuda:0", "cuda:1"].map(|id| Rig::on(&runtime, &runtime.device(id).unwrap()));
    let requests = || {
        let log = DoorLog::current();
        ["cuMemPoolSetAccess", "cuCtxEnablePeerAccess"]
            .map(|name| log.calls().iter().filter(|&&call| call == name).count())
    };
    let pooled = first.queue.upload(&[1u32, 2]).unwrap();
    let plain = first.queue.alloc_exportable::<u32>(2).unwrap();
    for (from, expected) in [(&pooled, [1, 0]), (&pooled, [1, 0]), (&plain, [1, 1])] {
        second.queue.import(from).unwrap();
        assert_eq!(requests(), expected);
    }
}
