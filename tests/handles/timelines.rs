//! A queue waits for another only as far as the buffer needs, and pays for no event otherwise.

use std::time::{Duration, Instant};

use lastcall::{Buffer, Error, Limit, Queue};
use testkit::{Case, DoorLog, cases};

use crate::rig::{self, Hold, Rig, refused};

pub fn all() -> Vec<Case> {
    let held = cases![
        buffer_is_read_while_its_queue_has_later_work,
        buffer_that_has_crossed_once_gets_events,
        buffer_is_released_while_its_queue_has_later_work,
        unfinished_write_is_waited_for,
    ];
    let counted = cases![
        steady_work_records_no_event,
        drop_calls_no_driver_while_its_queue_may_be_full,
        pending_futures_share_one_poll,
    ];
    let mut all =
        cases![buffer_passes_through_many_queues, queue_may_have_a_priority_and_no_timing,];
    all.extend(held.into_iter().map(|case| case.on(rig::WITH_DAMS)));
    all.extend(counted.into_iter().map(|case| case.on(&["standin"]).env("DOOR_FAIL_NTH", "0")));
    all
}

fn calls(function: &str) -> usize {
    DoorLog::current().calls().iter().filter(|&&call| call == function).count()
}

/// Uses two buffers in turns, until neither is expected to cross.
fn settle(queue: &Queue, buffers: &mut [Buffer<u32>; 2]) {
    for turn in 0..40 {
        queue.fill(&mut buffers[turn % 2], 0).unwrap();
    }
}

fn buffer_is_read_while_its_queue_has_later_work() {
    let rig = Rig::new();
    let second = rig.context.new_queue().unwrap();
    let mut settled = [(); 2].map(|()| rig.queue.alloc_zeroed(4).unwrap());
    settle(&rig.queue, &mut settled);
    let [mut finished, mut recorded] = settled;
    let mut fresh = rig.queue.alloc_zeroed::<u32>(4).unwrap();
    let hold = Hold::new(&rig.context);

    rig.queue.fill(&mut finished, 1).unwrap();
    rig.queue.finish().unwrap();
    rig.queue.fill(&mut recorded, 2).unwrap();
    let _event = rig.queue.record().unwrap();
    hold.block(&rig.queue);
    assert_eq!(second.download(&finished).unwrap(), [1; 4]);
    assert_eq!(second.download(&recorded).unwrap(), [2; 4]);

    let third = rig.context.new_queue().unwrap();
    third.fill(&mut fresh, 3).unwrap();
    hold.block(&third);
    assert_eq!(second.download(&fresh).unwrap(), [3; 4]);
    hold.assert_holds();
}

fn buffer_that_has_crossed_once_gets_events() {
    let rig = Rig::new();
    let second = rig.context.new_queue().unwrap();
    let mut buffers = [(); 2].map(|()| rig.queue.alloc_zeroed(4).unwrap());
    settle(&rig.queue, &mut buffers);
    assert_eq!(second.download(&buffers[1]).unwrap(), [0; 4]);

    let hold = Hold::new(&rig.context);
    rig.queue.fill(&mut buffers[1], 5).unwrap();
    hold.block(&rig.queue);
    assert_eq!(second.download(&buffers[1]).unwrap(), [5; 4]);
    hold.assert_holds();
}

fn buffer_is_released_while_its_queue_has_later_work() {
    let rig = Rig::new();
    let second = rig.context.new_queue().unwrap();
    let data = rig.queue.upload(&[1u32]).unwrap().with_label("data");
    second.download(&data).unwrap();
    let hold = Hold::new(&rig.context);
    hold.block(&rig.queue);
    rig.context.set_limit(Limit::CacheBytes, 0).unwrap();

    drop(data);
    let start = Instant::now();
    while rig.runtime.snapshot().nodes().iter().any(|node| node.label() == Some("data")) {
        assert!(start.elapsed() < rig::PATIENCE / 2, "the buffer waits for unrelated work");
        std::thread::sleep(Duration::from_millis(1));
    }
    hold.assert_holds();
}

fn unfinished_write_is_waited_for() {
    let rig = Rig::new();
    let second = rig.context.new_queue().unwrap();
    let [mut data, mut copy] = [(); 2].map(|()| rig.queue.upload(&[1u32]).unwrap());
    let hold = Hold::new(&rig.context);
    hold.block(&rig.queue);
    rig.queue.fill(&mut data, 2).unwrap();
    second.copy(&data, &mut copy).unwrap();
    assert!(!second.record().unwrap().wait_timeout(Duration::from_millis(50)).unwrap());
    drop(hold);
    assert_eq!(second.download(&copy).unwrap(), [2]);
}

fn steady_work_records_no_event() {
    let rig = Rig::new();
    let second = rig.context.new_queue().unwrap();
    let mut buffers = [(); 2].map(|()| rig.queue.alloc_zeroed(4).unwrap());
    second.download(&buffers[0]).unwrap();
    settle(&rig.queue, &mut buffers);
    let before = calls("cuEventRecord");
    assert!(before > 0, "the calls are not logged");
    settle(&rig.queue, &mut buffers);
    assert_eq!(calls("cuEventRecord"), before);
}

fn drop_calls_no_driver_while_its_queue_may_be_full() {
    let rig = Rig::new();
    rig.context.set_limit(Limit::CacheBytes, 0).unwrap();
    let [early, late, mut busy] = [(); 3].map(|()| rig.queue.upload(&[1u32]).unwrap());
    let hold = Hold::new(&rig.context);
    hold.block(&rig.queue);
    let before = calls("cuMemFreeAsync");
    drop(early);
    assert_eq!(calls("cuMemFreeAsync"), before + 1);
    for _ in 0..500 {
        rig.queue.fill(&mut busy, 0).unwrap();
    }
    drop(late);
    assert_eq!(calls("cuMemFreeAsync"), before + 1);
}

fn pending_futures_share_one_poll() {
    let rig = Rig::new();
    let hold = Hold::new(&rig.context);
    hold.block(&rig.queue);
    let events: Vec<_> = (0..500).map(|_| rig.queue.record().unwrap()).collect();
    let futures: Vec<_> = events.iter().map(IntoFuture::into_future).collect();
    // By now the polls are a millisecond apart.
    std::thread::sleep(Duration::from_millis(100));
    let start = Instant::now();
    let before = calls("cuEventQuery");
    std::thread::sleep(Duration::from_millis(50));
    let polls = calls("cuEventQuery") - before;
    assert!(polls as u128 <= 10 + 4 * start.elapsed().as_millis(), "{polls} polls");

    drop(hold);
    for future in futures {
        rig::block_on(future).unwrap();
    }
}

fn buffer_passes_through_many_queues() {
    let rig = Rig::new();
    let program = rig.program();
    let add = program.kernel("add").unwrap();
    let queues: Vec<_> = (0..70).map(|_| rig.context.new_queue().unwrap()).collect();
    let mut data = rig.queue.alloc_zeroed::<u32>(1).unwrap();
    for queue in queues.iter().chain(&queues) {
        // SAFETY: these are the kernel's parameters, and it stays within one element.
        unsafe { queue.launch(&add, lastcall::Grid::threads(1), (&mut data, 1u32, 1u32)) }.unwrap();
    }
    assert_eq!(rig.queue.download(&data).unwrap(), [140]);
    rig.assert_clean_shutdown();
}

fn queue_may_have_a_priority_and_no_timing() {
    let rig = Rig::new();
    let queue = rig.context.queue_builder().timing(false).priority(u8::MAX).build().unwrap();
    let start = queue.record().unwrap();
    assert_eq!(queue.download(&queue.upload(&[3u8]).unwrap()).unwrap(), [3]);
    let error = refused(rig.queue.record().unwrap().elapsed_since(&start), &["without timing"]);
    assert!(matches!(error, Error::Unsupported { .. }));
    if testkit::driver().name() == "cuda" {
        let mut priority = 0;
        let raw = queue.raw().unwrap();
        // SAFETY: the stream is alive, and the pointer valid to write.
        unsafe { cudarc::driver::sys::cuStreamGetPriority(raw.as_ptr().cast(), &mut priority) };
        assert!(priority < 0);
    }
}
