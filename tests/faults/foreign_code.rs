//! Other code in the process destroys the shared CUDA context, or captures a stream.

use std::ptr::null_mut;
use std::time::Duration;

use cudarc::driver::sys as cu;
use lastcall::Error;
use testkit::{Case, case};

use crate::rig::{self, Rig, refused};

pub fn all() -> Vec<Case> {
    let losing = |case: Case| case.cuda().env("DOOR_ALLOW", "context-loss").without_door_check();
    vec![
        losing(case!(destroyed_context_is_reported_lost)),
        losing(case!(drops_free_nothing_in_a_context_made_anew)),
        case!(drops_do_not_spoil_a_capture).cuda(),
    ]
}

/// Releases the primary context once too often.
fn destroy_context(rig: &Rig) {
    rig.queue.finish().unwrap();
    assert!(rig.runtime.collect());
    // SAFETY: no call on the context is running, and the library is meant to survive this.
    unsafe { cu::cuDevicePrimaryCtxRelease_v2(rig.context.device().raw() as i32) }
        .result()
        .unwrap();
}

fn destroyed_context_is_reported_lost() {
    let rig = Rig::new();
    let (buffer, pinned) =
        (rig.queue.upload(&[1u8]).unwrap(), rig.context.alloc_pinned::<u8>(1).unwrap());
    let (program, event) = (rig.program(), rig.queue.record().unwrap());
    destroy_context(&rig);

    let errors = [
        pinned.read().err(),
        rig.queue.download(&buffer).err(),
        event.wait().err(),
        program.kernel("add").err(),
    ];
    assert!(
        errors.iter().all(|error| matches!(error, Some(Error::ContextLost { .. }))),
        "{errors:?}"
    );
    let report = rig.runtime.shutdown();
    assert_eq!(
        (report.released().len(), report.abandoned().len(), report.failed().len()),
        (0, 6, 0),
        "{report}"
    );
    assert!(report.abandoned()[0].reason().contains("other code destroyed"), "{report}");
}

fn drops_free_nothing_in_a_context_made_anew() {
    let stale = Rig::new();
    let (program, buffer) = (stale.program(), stale.queue.upload(&[1u32; 1024]).unwrap());
    let (send, was_dropped) = std::sync::mpsc::channel::<()>();
    let managed = stale.runtime.manage(send).under(&stale.context).finish().unwrap();
    destroy_context(&stale);

    let fresh = Rig::in_runtime(stale.runtime.clone());
    let mut theirs = fresh.queue.upload(&[2u32; 1024]).unwrap();
    // Nothing has told the library yet, so these drops must find out for themselves.
    drop((program, buffer, managed));
    assert!(stale.runtime.collect());
    refused(stale.queue.finish(), &["other code destroyed", "open the device again"]);
    drop(stale);
    assert!(fresh.runtime.collect());

    drop(fresh.queue.upload(&[9u32; 1024]).unwrap());
    rig::add(&fresh.queue, &fresh.program(), &mut theirs, 1).unwrap();
    assert_eq!(fresh.queue.download(&theirs).unwrap(), [3; 1024]);
    let report = fresh.runtime.shutdown();
    assert_eq!((report.abandoned().len(), report.failed().len()), (5, 0), "{report}");
    assert_eq!(was_dropped.try_recv(), Err(std::sync::mpsc::TryRecvError::Empty));
}

fn drops_do_not_spoil_a_capture() {
    let rig = Rig::new();
    let (program, host, second) =
        (rig.program(), rig.context.new_queue().unwrap(), rig.context.new_queue().unwrap());
    let stream = host.raw().unwrap();
    let on_captured_stream = host.upload(&[1u32]).unwrap().with_label("waits for the capture");
    let (mut private, shared) =
        (rig.queue.upload(&[1u32]).unwrap(), rig.queue.upload(&[1u32]).unwrap());
    rig::add(&rig.queue, &program, &mut private, 1).unwrap();
    second.download(&shared).unwrap();
    let others =
        (rig.context.alloc_pinned::<u8>(64).unwrap(), second.record().unwrap(), second, program);
    let live = || rig.runtime.snapshot().nodes().len();

    let global = cu::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
    // SAFETY: the stream is alive, and its context current.
    unsafe { cu::cuStreamBeginCapture_v2(stream.as_ptr().cast(), global) }.result().unwrap();
    drop((on_captured_stream, private, shared, others));
    refused(host.finish(), &["being captured"]);
    refused(host.upload(&[1u8]), &["being captured"]);
    // All but the context, two queues and the one buffer are released while the capture is on.
    let start = std::time::Instant::now();
    while live() > 4 {
        assert!(start.elapsed() < rig::PATIENCE, "{}", rig.runtime.snapshot());
        std::thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(live(), 4);

    let mut graph = null_mut();
    // SAFETY: as above, and the graph is destroyed once.
    unsafe {
        cu::cuStreamEndCapture(stream.as_ptr().cast(), &mut graph).result().unwrap();
        cu::cuGraphDestroy(graph).result().unwrap();
    }
    drop(stream);
    assert!(rig.runtime.collect());
    assert_eq!(live(), 3);
    rig.assert_clean_shutdown();
}
