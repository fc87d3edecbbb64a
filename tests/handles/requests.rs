//! Requests in flight, which a shutdown lets finish.

use std::sync::mpsc;
use std::time::Duration;

use lastcall::{ErrorKind, Runtime};
use testkit::{Case, case};

use crate::rig::{self, Rig, block_on};

pub fn all() -> Vec<Case> {
    vec![
        case!(request_finishes_before_the_hooks_and_the_gate),
        case!(late_request_is_reported_and_refused).on(&["standin"]),
        case!(unused_runtime_shuts_down_asynchronously).on(&["standin"]).without_door_check(),
    ]
}

/// It all happens on one thread, as on an executor that has only one.
fn request_finishes_before_the_hooks_and_the_gate() {
    let rig = Rig::in_runtime(Runtime::builder().deadline(rig::PATIENCE).build());
    let (hook, ran) = mpsc::channel();
    let request = rig.runtime.admit().unwrap();
    rig.runtime.on_shutdown(move || hook.send(()).unwrap()).unwrap();
    let report = rig.runtime.shutdown_async();
    assert_eq!(rig.runtime.admit().unwrap_err().kind(), ErrorKind::ShutDown);
    assert!(ran.recv_timeout(Duration::from_millis(100)).is_err());

    let mut data = rig.queue.upload_nowait(&[1u32]).unwrap();
    rig::add(&rig.queue, &rig.program(), &mut data, 2).unwrap();
    let transfer = rig.queue.read_async(&data, rig.context.alloc_pinned(1).unwrap()).unwrap();
    assert_eq!(*block_on(transfer).unwrap().read().unwrap(), [3]);

    drop(request);
    let report = block_on(report);
    assert!(report.is_clean() && ran.try_recv().is_ok(), "{report}");
}

fn late_request_is_reported_and_refused() {
    let rig = Rig::in_runtime(Runtime::builder().deadline(Duration::from_secs(4)).build());
    let _request = rig.runtime.admit().unwrap();
    let report = rig.runtime.shutdown();
    assert_eq!(report.summary(), "incomplete shutdown: 2 released, 0 abandoned, 0 failed");
    assert_eq!(report.notes(), ["1 request(s) did not finish in time"]);
    assert_eq!(rig.queue.finish().unwrap_err().kind(), ErrorKind::ShutDown);
}

fn unused_runtime_shuts_down_asynchronously() {
    let runtime = Runtime::new();
    for report in [runtime.shutdown_async(), runtime.shutdown_async()] {
        assert!(block_on(report).is_clean());
    }
}
