//! Drops, shutdown and the guard, as the driver's door sees them.

use std::any::Any;
use std::sync::mpsc;
use std::time::Duration;

use lastcall::{Error, Runtime};
use testkit::{Case, DoorLog, case, cases};

use crate::rig::{self, Dam, Rig};

pub fn all() -> Vec<Case> {
    let mut all = cases![
        any_drop_order_and_shutdown_point_releases_children_first,
        dropping_everything_releases_without_a_shutdown,
        shutdown_revokes_forgotten_handles,
        guard_releases_what_main_left,
        release_may_join_a_worker_that_the_guard_stopped,
        runtimes_are_independent,
        context_is_released_as_a_subtree,
        hook_can_still_use_the_device,
        shutdown_stops_busy_threads,
    ];
    // OpenCL leaves it open what a release does while a user event is unset, and PoCL is known.
    let stuck = case!(stuck_queue_holds_up_only_its_own_nodes).on(&["standin", "cuda", "pocl"]);
    all.push(stuck.without_door_check());
    all.push(case!(callback_arrives_after_a_subtree_has_overrun).on(rig::WITH_DAMS));
    all
}

/// One of every kind of handle, with work in flight on them.
fn everything(rig: &Rig) -> Vec<Box<dyn Any + Send + Sync>> {
    let (program, second) = (rig.program(), rig.context.new_queue().unwrap());
    let (from, mut to) = (rig.queue.upload(&[1u32; 16]).unwrap(), second.alloc_zeroed(16).unwrap());
    rig::churn(&rig.queue, &program, &from, &mut to, rig.rounds());
    let transfer = second.read_async(&to, rig.context.alloc_pinned(16).unwrap()).unwrap();
    vec![
        Box::new(program.kernel("add").unwrap()),
        Box::new(rig.queue.record().unwrap()),
        Box::new(transfer),
        Box::new(program),
        Box::new(second),
        Box::new(from),
        Box::new(to),
        Box::new(rig.queue.clone()),
        Box::new(rig.context.clone()),
    ]
}

#[track_caller]
fn assert_all_released() {
    DoorLog::current().check().unwrap();
}

fn any_drop_order_and_shutdown_point_releases_children_first() {
    let mut seed = 0x2545_f491_4f6c_dd1du64;
    for dropped in 0..=9 {
        let runtime = Runtime::new();
        let mut handles = everything(&Rig::in_runtime(runtime.clone()));
        for _ in 0..dropped {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            handles.swap_remove((seed >> 33) as usize % handles.len());
        }
        assert!(runtime.shutdown().is_clean());
        assert_all_released();
    }
}

fn dropping_everything_releases_without_a_shutdown() {
    let runtime = Runtime::new();
    drop(everything(&Rig::in_runtime(runtime.clone())));
    assert!(runtime.collect());
    assert!(runtime.snapshot().nodes().is_empty(), "{}", runtime.snapshot());
    assert_all_released();
}

fn shutdown_revokes_forgotten_handles() {
    let rig = Rig::new();
    let (program, mut buffer) = (rig.program(), rig.queue.upload(&[1u32]).unwrap());
    std::mem::forget(everything(&rig));
    rig.assert_clean_shutdown();
    assert_all_released();

    let calls = DoorLog::current().events.len();
    let errors = [
        rig.runtime.devices().err(),
        rig.context.device().open().err(),
        rig.context.new_queue().err(),
        rig.queue.download(&buffer).err(),
        rig.queue.record().err(),
        rig::add(&rig.queue, &program, &mut buffer, 1).err(),
        rig.runtime.on_shutdown(|| {}).err(),
    ];
    assert!(errors.iter().all(|error| matches!(error, Some(Error::ShutDown { .. }))), "{errors:?}");
    drop((rig, program, buffer));
    assert_eq!(DoorLog::current().events.len(), calls);
}

/// The runner checks the door once this process has ended.
fn guard_releases_what_main_left() {
    std::mem::forget(everything(&Rig::new()));
    assert!(!DoorLog::current().leaked().is_empty());
}

/// If the worker stayed at the gate, the context would be abandoned, and the door would show it.
fn release_may_join_a_worker_that_the_guard_stopped() {
    let rig = Rig::new();
    let queue = rig.queue.clone();
    let worker = std::thread::spawn(move || while queue.finish().is_ok() {});
    let join = |worker: std::thread::JoinHandle<()>| worker.join().map_err(|_| "it panicked");
    std::mem::forget(rig.runtime.manage(worker).under(&rig.context).release_with(join).finish());
}

fn runtimes_are_independent() {
    let (first, second) = (Rig::new(), Rig::new());
    let kept = second.queue.upload(&[4u8]).unwrap();
    first.assert_clean_shutdown();
    assert_eq!(second.queue.download(&kept).unwrap(), [4]);
    second.assert_clean_shutdown();

    let Rig { runtime, queue, .. } = Rig::new();
    drop(runtime);
    assert_eq!(queue.download(&queue.upload(&[5u8]).unwrap()).unwrap(), [5]);
}

fn context_is_released_as_a_subtree() {
    let doomed = Rig::new();
    let other = Rig::in_runtime(doomed.runtime.clone());
    let _handles = everything(&doomed);
    let report = doomed.context.release_subtree();
    assert!(report.is_clean(), "{report}");
    assert_eq!(report.released().last().unwrap().kind(), "context");
    assert!(matches!(doomed.queue.finish(), Err(Error::Released { .. })));
    assert_eq!(other.runtime.snapshot().nodes().len(), 2);
    other.assert_usable();
}

fn hook_can_still_use_the_device() {
    let rig = Rig::new();
    let (queue, buffer) = (rig.queue.clone(), rig.queue.upload(&[6u8]).unwrap());
    let (send, saved) = mpsc::channel();
    rig.runtime.on_shutdown(move || send.send(queue.download(&buffer)).unwrap()).unwrap();
    rig.assert_clean_shutdown();
    assert_eq!(saved.try_recv().unwrap().unwrap(), [6]);
}

fn shutdown_stops_busy_threads() {
    let rig = Rig::new();
    let (program, (started, all_started)) = (rig.program(), mpsc::channel());
    let round = || {
        let queue = rig.context.new_queue()?;
        let mut data = queue.upload(&[1u32; 8])?;
        rig::add(&queue, &program, &mut data, 1)?;
        queue.download(&data).map(|data| assert_eq!(data, [2; 8]))
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                round().unwrap();
                started.send(()).unwrap();
                let error = std::iter::repeat_with(round).find_map(Result::err);
                assert!(matches!(error, Some(Error::ShutDown { .. })), "{error:?}");
            });
        }
        (0..4).for_each(|_| all_started.recv_timeout(rig::PATIENCE).unwrap());
        rig.assert_clean_shutdown();
        assert_all_released();
    });
}

fn stuck_queue_holds_up_only_its_own_nodes() {
    let rig = Rig::in_runtime(Runtime::builder().deadline(Duration::from_secs(3)).build());
    rig.context.set_label("context");
    rig.queue.set_label("stuck");
    let free_queue = rig.context.new_queue().unwrap().with_label("free");
    let _free_buffer = free_queue.upload(&[1u8]).unwrap().with_label("idle");
    let mut held = rig.queue.upload(&[1u8]).unwrap().with_label("in use");
    let dam = Dam::new(&rig.context, &rig.queue);
    rig.queue.fill(&mut held, 2).unwrap();
    let (send, outcome) = mpsc::channel();
    let event = rig.queue.record().unwrap().with_label("event");
    event.on_complete(move |result| send.send(result).unwrap()).unwrap();

    let report = rig.runtime.shutdown();
    let released: Vec<_> = report.released().iter().filter_map(|node| node.label()).collect();
    let abandoned: Vec<_> =
        report.abandoned().iter().filter_map(|incident| incident.node().label()).collect();
    assert_eq!(released, ["idle", "free"], "{report}");
    assert_eq!(abandoned, ["event", "in use", "stuck", "context"], "{report}");
    assert!(matches!(outcome.recv_timeout(rig::PATIENCE), Ok(Err(Error::ShutDown { .. }))));
    DoorLog::current().check_order().unwrap();
    // What was abandoned would race with the driver's own exit.
    std::mem::forget(dam);
    // SAFETY: `_exit` has no precondition.
    unsafe { libc::_exit(0) };
}

fn callback_arrives_after_a_subtree_has_overrun() {
    let rig = Rig::in_runtime(Runtime::builder().deadline(Duration::from_secs(3)).build());
    let (send, outcome) = mpsc::channel();
    let dam = Dam::new(&rig.context, &rig.queue);
    rig.queue.record().unwrap().on_complete(move |result| send.send(result).unwrap()).unwrap();
    assert!(!rig.context.release_subtree().is_clean());
    drop(dam);
    outcome.recv_timeout(rig::PATIENCE).unwrap().unwrap();
}
