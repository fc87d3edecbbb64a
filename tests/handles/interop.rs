//! Managed values, and raw handles in both directions.

use std::ptr::null_mut;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use cudarc::driver::sys as cu;
use lastcall::{Error, Grid, Runtime};
use testkit::{Case, DoorLog, case, cases};

use crate::rig::{self, Dam, Rig, current_context, refused};

pub fn all() -> Vec<Case> {
    let mut all = cases![
        managed_values_drain_and_go_before_their_parents,
        managed_failures_and_panics_are_reported,
        borrowed_objects_are_used_and_not_released,
    ];
    all.extend([
        case!(shared_arc_is_not_counted_as_released).on(&["pocl"]).without_door_check(),
        case!(owner_outlives_the_work).on(rig::WITH_DAMS),
        case!(current_context_is_left_alone).cuda(),
        case!(launch_and_allocation_push_no_context)
            .on(&["standin"])
            .env("DOOR_FAIL_NTH", "0")
            .env("LASTCALL_CACHE", "off"),
        case!(raw_handles_work_in_the_callers_own_calls).cuda(),
        case!(null_stream_is_borrowed).cuda(),
    ]);
    all
}

/// Says when it is dropped.
struct Tell(mpsc::Sender<&'static str>, &'static str);

impl Drop for Tell {
    fn drop(&mut self) {
        let _ = self.0.send(self.1);
    }
}

fn managed_values_drain_and_go_before_their_parents() {
    let (rig, (send, told)) = (Rig::new(), mpsc::channel());
    let drain = |tell: &mut Tell| tell.0.send("drain");
    let parent =
        rig.runtime.manage(Tell(send.clone(), "parent")).under(&rig.queue).drain_with(drain);
    let parent = parent.label("parent").finish().unwrap();
    // A `Cell` is not `Sync`.
    let child = rig.runtime.manage((Tell(send, "child"), std::cell::Cell::new(1))).under(&parent);
    let child = child.finish().unwrap();
    assert_eq!(child.with_mut(|value| value.1.replace(2)).unwrap(), 1);
    assert_eq!(parent.read().unwrap().1, "parent");
    drop(parent);

    let report = rig.runtime.shutdown();
    assert_eq!(told.try_iter().collect::<Vec<_>>(), ["drain", "child", "parent"]);
    let kinds: Vec<_> = report.released().iter().map(|node| node.kind()).collect();
    assert_eq!(kinds, ["managed", "managed", "queue", "context"]);
    assert!(matches!(child.lock().err(), Some(Error::ShutDown { .. })));
}

fn managed_failures_and_panics_are_reported() {
    let (rig, foreign) = (Rig::new(), Rig::new());
    let manage = || rig.runtime.manage(1).under(&rig.context);
    let _fails = manage().release_with(|_| Err("no")).finish().unwrap();
    let panics =
        manage().release_with(|_| -> Result<(), String> { panic!("ouch") }).finish().unwrap();
    refused(panics.with(|_| panic!("in access")), &["panicked: in access"]);
    assert_eq!(*panics.lock().unwrap(), 1);
    refused(manage().under(&foreign.context).finish(), &["another runtime"]);

    let report = rig.runtime.shutdown();
    let reasons: Vec<_> = report.failed().iter().map(|incident| incident.reason()).collect();
    assert_eq!(reasons, ["its release panicked: ouch", "no"]);
    assert!(report.abandoned().is_empty());
}

fn shared_arc_is_not_counted_as_released() {
    let (runtime, escaped) = (Runtime::new(), Arc::new(1));
    refused(runtime.manage(escaped.clone()).finish(), &["manage_arc"]);
    let _shared = runtime.manage_arc(escaped.clone()).label("shared").finish().unwrap();
    let _alone = runtime.manage_arc(Arc::new(2)).label("alone").finish().unwrap();
    let report = runtime.shutdown();
    assert_eq!(
        report.released().iter().map(|node| node.label()).collect::<Vec<_>>(),
        [Some("alone")]
    );
    assert!(report.abandoned()[0].reason().contains("still shared with 1"), "{report}");
}

fn borrowed_objects_are_used_and_not_released() {
    let (host, guest, (send, told)) = (Rig::new(), Runtime::new(), mpsc::channel());
    let mut data = host.queue.upload(&[1u32, 2]).unwrap();
    let raw_context = host.context.raw().unwrap().as_ptr();
    let raw_queue = host.queue.raw().unwrap().as_ptr();
    let raw_data = data.raw_mut(&host.queue).unwrap().as_u64();
    let owner = |name| Tell(send.clone(), name);
    // SAFETY: the host's objects outlive the guest, and both use the one queue.
    let (context, queue, mut borrowed) = unsafe {
        let device = guest.default_device().unwrap();
        refused(device.borrow_context(null_mut(), ()), &["null"]);
        let context = device.borrow_context(raw_context, owner("context")).unwrap();
        refused(context.borrow_buffer::<u32>(0, 2, ()), &["null"]);
        let queue = context.borrow_queue(raw_queue, owner("queue")).unwrap();
        let borrowed = context.borrow_buffer::<u32>(raw_data, 2, owner("buffer")).unwrap();
        (context, queue, borrowed)
    };
    rig::add(&queue, &context.build(rig::source(rig::KERNELS)).unwrap(), &mut borrowed, 10)
        .unwrap();

    assert!(guest.shutdown().is_clean());
    assert_eq!(told.try_iter().collect::<Vec<_>>(), ["buffer", "queue", "context"]);
    assert_eq!(host.queue.download(&data).unwrap(), [11, 12]);
}

fn owner_outlives_the_work() {
    let (rig, (send, told)) = (Rig::new(), mpsc::channel());
    let mut data = rig.queue.upload(&[1u8]).unwrap();
    let raw = data.raw_mut(&rig.queue).unwrap().as_u64();
    // SAFETY: `data` outlives the borrowed buffer, and both use the one queue.
    let mut borrowed =
        unsafe { rig.context.borrow_buffer::<u8>(raw, 1, Tell(send, "owner")) }.unwrap();
    let dam = Dam::new(&rig.context, &rig.queue);
    rig.queue.fill(&mut borrowed, 2).unwrap();
    drop(borrowed);
    assert!(told.recv_timeout(Duration::from_millis(50)).is_err());
    drop(dam);
    assert_eq!(told.recv_timeout(rig::PATIENCE), Ok("owner"));
    assert_eq!(rig.queue.download(&data).unwrap(), [2]);
}

fn current_context_is_left_alone() {
    let rig = Rig::new();
    let ours = rig.context.raw().unwrap().as_ptr().cast();
    // The stand-in has a second device. On a single card the host has no context.
    let other = rig.runtime.device("cuda:1").ok().map(|device| device.open().unwrap());
    let host = other.as_ref().map_or(null_mut(), |other| other.raw().unwrap().as_ptr().cast());
    // SAFETY: the context is alive or null.
    unsafe { cu::cuCtxSetCurrent(host) }.result().unwrap();

    let (send, at_release) = mpsc::channel();
    let release = move |()| send.send(current_context() as usize);
    let managed =
        rig.runtime.manage(()).under(&rig.context).release_with(release).finish().unwrap();
    assert_eq!(managed.with(|()| current_context()).unwrap(), ours);
    rig::add(&rig.queue, &rig.program(), &mut rig.queue.upload(&[1]).unwrap(), 1).unwrap();
    rig.assert_usable();
    assert_eq!(current_context(), host);
    let (first, second) = (other.as_ref().unwrap_or(&rig.context).raw(), managed.lock());
    drop(first);
    assert_eq!(current_context(), ours);
    drop(second);
    assert_eq!(current_context(), host);
    rig.assert_clean_shutdown();
    assert_eq!(at_release.try_recv(), Ok(ours as usize));
}

fn launch_and_allocation_push_no_context() {
    let rig = Rig::new();
    let (kernel, mut data) =
        (rig.program().kernel("add").unwrap(), rig.queue.upload(&[1]).unwrap());
    let before = DoorLog::current().calls().len();
    // SAFETY: these are the kernel's parameters, and it stays within one element.
    unsafe { rig.queue.launch(&kernel, Grid::threads(1), (&mut data, 1u32, 1u32)) }.unwrap();
    drop(rig.queue.alloc_uninit::<u8>(1).unwrap());
    let log = DoorLog::current();
    let calls = &log.calls()[before..];
    assert!(calls.contains(&"cuLaunchKernel") && calls.contains(&"cuMemFreeAsync"), "{calls:?}");
    assert!(!calls.contains(&"cuCtxPushCurrent_v2"), "{calls:?}");
    assert_eq!(rig.queue.download(&data).unwrap(), [2u32]);
}

fn raw_handles_work_in_the_callers_own_calls() {
    let rig = Rig::new();
    let (second, mut data) =
        (rig.context.new_queue().unwrap(), rig.queue.alloc_zeroed::<u32>(4).unwrap());
    {
        let (memory, stream) = (data.raw_mut(&second).unwrap(), second.raw().unwrap());
        // SAFETY: the memory has four words, and the handles keep the context current.
        unsafe { cu::cuMemsetD32Async(memory.as_u64(), 9, 4, stream.as_ptr().cast()) }
            .result()
            .unwrap();
    }
    assert_eq!(rig.queue.download(&data).unwrap(), [9; 4]);
}

fn null_stream_is_borrowed() {
    let rig = Rig::new();
    // SAFETY: the null stream lives as long as its context.
    let null = unsafe { rig.context.borrow_queue(null_mut(), ()) }.unwrap();
    let mut data = null.upload(&[1u32]).unwrap();
    rig::add(&null, &rig.program(), &mut data, 1).unwrap();
    assert_eq!(rig.queue.download(&data).unwrap(), [2]);
    rig.assert_clean_shutdown();
}
