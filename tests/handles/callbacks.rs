//! Completion callbacks and futures, on the library's threads and on a polling host's.

use std::io::Read;
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use lastcall::{Error, Runtime};
use testkit::{Case, DoorLog, case, cases};

use crate::rig::{self, Dam, PATIENCE, Rig, block_on};

pub fn all() -> Vec<Case> {
    let mut all = cases![
        callback_may_launch_drop_and_panic,
        callbacks_pending_at_shutdown_get_their_result,
        callback_may_shut_down,
        callback_may_exit,
        event_is_awaited,
        event_is_complete_once_its_queue_has_finished,
        polling_host_runs_all_its_code_itself,
    ];
    all.push(case!(callback_waits_for_the_work).on(rig::WITH_DAMS));
    all.push(case!(event_is_awaited_in_a_callback).on(rig::WITH_DAMS));
    all.push(case!(event_is_awaited_on_a_host_that_does_not_poll).on(rig::WITH_DAMS));
    all.push(case!(failing_allocation_waits_for_no_callback_of_another_device).on(&["standin"]));
    all.push(
        case!(poll_that_succeeds_also_synchronizes).on(&["standin"]).env("DOOR_FAIL_NTH", "0"),
    );
    all
}

/// compute-sanitizer takes only a synchronization as proof that work has ended.
fn poll_that_succeeds_also_synchronizes() {
    let rig = Rig::new();
    let dam = Dam::new(&rig.context, &rig.queue);
    let event = rig.queue.record().unwrap();
    let synchronized = || DoorLog::current().calls().contains(&"cuEventSynchronize");
    assert!(!event.is_complete().unwrap() && !synchronized());
    drop(dam);
    assert!(event.wait_timeout(PATIENCE).unwrap() && synchronized());
}

fn callback_waits_for_the_work() {
    let (rig, (send, called)) = (Rig::new(), mpsc::channel());
    let dam = Dam::new(&rig.context, &rig.queue);
    let report =
        move |result| send.send((result, thread::current().name().map(String::from))).unwrap();
    rig.queue.record().unwrap().on_complete(report).unwrap();
    assert!(called.recv_timeout(std::time::Duration::from_millis(50)).is_err());
    drop(dam);
    let (result, thread) = called.recv_timeout(PATIENCE).unwrap();
    assert!(result.is_ok());
    assert_eq!(thread.as_deref(), Some("lastcall"));
}

fn callback_may_launch_drop_and_panic() {
    let (rig, (send, called)) = (Rig::new(), mpsc::channel());
    let (queue, program) = (rig.queue.clone(), rig.program());
    let (mut data, event) = (queue.upload(&[1u32]).unwrap(), queue.record().unwrap());
    event.on_complete(|_| panic!("on purpose")).unwrap();
    let launch = move |_| {
        rig::add(&queue, &program, &mut data, 1).unwrap();
        send.send(queue.download(&data).unwrap()).unwrap();
    };
    event.on_complete(launch).unwrap();
    assert_eq!(called.recv_timeout(PATIENCE).unwrap(), [2]);
    let report = rig.runtime.shutdown();
    assert!(report.is_clean(), "{report}");
    assert_eq!(report.notes(), ["a callback panicked: on purpose"]);
}

fn callbacks_pending_at_shutdown_get_their_result() {
    let (rig, (send, called)) = (Rig::new(), mpsc::channel());
    let program = rig.program();
    let (from, mut to) =
        (rig.queue.upload(&[1u32; 8]).unwrap(), rig.queue.alloc_zeroed(8).unwrap());
    for _ in 0..20 {
        rig::churn(&rig.queue, &program, &from, &mut to, rig.rounds());
        let send = send.clone();
        rig.queue
            .record()
            .unwrap()
            .on_complete(move |result| send.send(result.is_ok()).unwrap())
            .unwrap();
    }
    let event = rig.queue.record().unwrap();
    rig.assert_clean_shutdown();
    assert_eq!(called.try_iter().collect::<Vec<_>>(), [true; 20]);
    assert!(matches!(event.on_complete(|_| unreachable!()), Err(Error::ShutDown { .. })));
}

fn callback_may_shut_down() {
    let (rig, (send, called)) = (Rig::new(), mpsc::channel());
    let runtime = rig.runtime.clone();
    rig.queue
        .record()
        .unwrap()
        .on_complete(move |_| send.send(runtime.shutdown()).unwrap())
        .unwrap();
    assert!(!called.recv_timeout(PATIENCE).unwrap().is_complete());
    rig.assert_clean_shutdown();
}

/// The runner checks the exit status and the door.
fn callback_may_exit() {
    let rig = Rig::new();
    rig.queue.record().unwrap().on_complete(|_| std::process::exit(0)).unwrap();
    thread::sleep(PATIENCE);
    panic!("the callback did not end the process");
}

fn event_is_awaited() {
    let rig = Rig::new();
    let (from, mut to) =
        (rig.queue.upload(&[1u32; 8]).unwrap(), rig.queue.alloc_zeroed(8).unwrap());
    rig::churn(&rig.queue, &rig.program(), &from, &mut to, rig.rounds());
    let event = rig.queue.record().unwrap();
    block_on(&event).unwrap();
    assert!(event.is_complete().unwrap());
    rig.assert_clean_shutdown();
    assert!(matches!(block_on(event), Err(Error::ShutDown { .. })));
}

fn event_is_awaited_in_a_callback() {
    let rig = Rig::new();
    let (send, called) = mpsc::channel();
    let first = rig.queue.record().unwrap();
    let dam = Dam::new(&rig.context, &rig.queue);
    let second = rig.queue.record().unwrap();
    let await_second = move |_| {
        let future = second.into_future();
        drop(dam);
        send.send(block_on(future)).unwrap();
    };
    first.on_complete(await_second).unwrap();
    called.recv_timeout(PATIENCE).unwrap().unwrap();
}

fn event_is_awaited_on_a_host_that_does_not_poll() {
    let rig = Rig::in_runtime(Runtime::builder().wake(|| {}).build());
    let dam = Dam::new(&rig.context, &rig.queue);
    let future = rig.queue.record().unwrap().into_future();
    drop(dam);
    block_on(future).unwrap();
    rig.assert_clean_shutdown();
}

fn failing_allocation_waits_for_no_callback_of_another_device() {
    let runtime = Runtime::builder().deadline(PATIENCE).build();
    let [busy, full] =
        ["cuda:0", "cuda:1"].map(|id| Rig::on(&runtime, &runtime.device(id).unwrap()));
    let _dam = Dam::new(&busy.context, &busy.queue);
    let (send, called) = mpsc::channel();
    busy.queue.record().unwrap().on_complete(move |_| _ = send.send(())).unwrap();

    let most = full.context.device().memory() as usize / 4 * 3;
    let _hog = full.queue.alloc_uninit::<u8>(most).unwrap();
    let start = Instant::now();
    assert!(matches!(full.queue.alloc_uninit::<u8>(most), Err(Error::OutOfMemory { .. })));
    assert!(start.elapsed() < PATIENCE / 2 && called.try_recv().is_err());
}

fn polling_host_runs_all_its_code_itself() {
    let (mut wake_ups, writer) = std::io::pipe().unwrap();
    #[cfg(unix)]
    let builder = Runtime::builder().wake_fd(writer);
    #[cfg(windows)]
    let builder = Runtime::builder().wake(move || _ = std::io::Write::write(&mut &writer, &[1; 8]));
    let rig = Rig::in_runtime(builder.build());
    let (send, ran) = mpsc::channel();
    let note = move |what: &'static str| send.send((what, thread::current().id())).unwrap();
    let manage = |what| {
        let note = note.clone();
        let release = move |()| -> Result<(), String> {
            note(what);
            Ok(())
        };
        rig.runtime.manage(()).under(&rig.context).release_with(release).finish().unwrap()
    };
    let mut next = || loop {
        if let Ok(ran) = ran.try_recv() {
            return ran;
        }
        wake_ups.read_exact(&mut [0; 8]).unwrap();
        rig.runtime.poll();
    };
    let (here, callback) = (thread::current().id(), note.clone());

    rig.queue.record().unwrap().on_complete(move |_| callback("callback")).unwrap();
    assert_eq!(next(), ("callback", here));
    drop(manage("dropped"));
    assert_eq!(next(), ("dropped", here));

    let (_kept, hook, callback) = (manage("kept"), note.clone(), note.clone());
    rig.runtime.on_shutdown(move || hook("hook")).unwrap();
    rig.queue.record().unwrap().on_complete(move |_| callback("pending")).unwrap();
    rig.assert_clean_shutdown();
    let mut rest: Vec<_> = ran.try_iter().collect();
    rest[..2].sort_by_key(|(what, _)| *what);
    assert_eq!(rest, [("hook", here), ("pending", here), ("kept", here)]);
}

/// On NVIDIA's OpenCL the event itself stays pending while the other queue's kernel runs.
fn event_is_complete_once_its_queue_has_finished() {
    let rig = Rig::new();
    let (program, other) = (rig.program(), rig.context.new_queue().unwrap());
    let [from, mut to, mut own] = [(); 3].map(|()| rig.queue.alloc_zeroed::<u32>(1).unwrap());
    let is_gpu = rig.context.device().kind() == lastcall::DeviceKind::Gpu;
    for step in 0..6 {
        rig::churn(&other, &program, &from, &mut to, rig.rounds() * if is_gpu { 100 } else { 1 });
        if step % 2 == 0 {
            rig::add(&rig.queue, &program, &mut own, 1).unwrap();
        }
        let event = rig.queue.record().unwrap();
        if step % 3 == 0 {
            rig.queue.wait_for(&event).unwrap();
        }
        rig.queue.finish().unwrap();
        assert!(event.is_complete().unwrap());
    }
}
