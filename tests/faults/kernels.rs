//! A kernel faults.

use std::sync::mpsc;

use lastcall::{Error, Grid, Kernel, Runtime, Source};
use testkit::{Case, DoorLog, case};

use crate::rig::{self, PATIENCE, Rig, refused};

pub fn all() -> Vec<Case> {
    let cases = [
        case!(illegal_address_loses_the_context).on(&["standin", "cuda", "nvidia-opencl"]),
        case!(copies_behind_a_fault_return_it).on(&["standin", "cuda", "nvidia-opencl"]),
        case!(trap_loses_the_context).cuda(),
        case!(fault_that_nobody_waited_for_is_reported).cuda(),
        case!(poller_that_sees_the_fault_first_names_the_launch)
            .cuda()
            .env("STANDIN_LATE_RETURN", "1"),
        case!(other_devices_outlive_a_fault).on(&["everything"]),
    ];
    // After a fault the driver refuses releases, so the cases check the order themselves.
    cases.map(Case::without_door_check).into()
}

fn faulting_kernel(rig: &Rig, name: &str) -> Kernel {
    let source = Source::new()
        .cuda_c(
            r#"extern "C" __global__ void stray(unsigned long long at) { *(volatile int *)at = 1; }
               extern "C" __global__ void halt(unsigned long long) { __trap(); }"#,
        )
        .opencl_c("kernel void stray(ulong at) { *(volatile global int *)at = 1; }");
    rig.context.build(source).unwrap().kernel(name).unwrap()
}

fn start_faulting(rig: &Rig, name: &str) {
    let kernel = faulting_kernel(rig, name);
    // SAFETY: it touches no memory of this process: the device stops it.
    unsafe { rig.queue.launch(&kernel, Grid::threads(1), (8u64,)) }.unwrap();
}

fn assert_named_once(runtime: &Runtime) {
    let report = runtime.shutdown();
    assert!(report.is_complete() && report.abandoned().is_empty(), "{report}");
    let [failure] = report.failed() else { panic!("{report}") };
    assert_eq!(failure.node().kind(), "context");
    assert!(failure.reason().contains("faulted"), "{report}");
    DoorLog::current().check_order().unwrap();
}

fn lose_the_context(kernel: &str, code: &str) {
    let rig = Rig::new();
    let (program, second) = (rig.program(), rig.context.new_queue().unwrap());
    let (mut data, pinned) =
        (rig.queue.upload(&[1u32]).unwrap(), rig.context.alloc_pinned::<u8>(8).unwrap());
    rig::add(&rig.queue, &program, &mut data, 1).unwrap();
    rig.queue.finish().unwrap();
    start_faulting(&rig, kernel);

    // The fault can arrive before the event is recorded, or after.
    let (send, called) = mpsc::channel();
    let event = rig.queue.record();
    if let Ok(event) = &event {
        event.on_complete(move |result| send.send(result).unwrap()).unwrap();
        assert!(matches!(called.recv_timeout(PATIENCE).unwrap(), Err(Error::DeviceFault { .. })));
    }
    let first = refused(
        event.and_then(|event| event.wait()),
        &["faulted", &format!("{kernel} at {}", file!())],
    );
    let Error::DeviceFault { suspects, .. } = &first else { panic!("{first}") };
    assert_eq!(suspects.len(), 1, "the launch that had ended is no suspect: {first}");
    if rig.is_cuda() {
        refused(rig.queue.finish(), &[code, "only a new process recovers"]);
    }

    let later =
        [second.finish().err(), rig.queue.download(&data).err(), program.kernel("add").err()];
    for error in later {
        assert_eq!(error.unwrap().to_string(), first.to_string());
    }
    let unwinding = std::thread::spawn(move || {
        let _handles = (data, pinned, program, second);
        panic!("on purpose");
    });
    assert!(unwinding.join().is_err());
    assert_named_once(&rig.runtime);
}

fn illegal_address_loses_the_context() {
    lose_the_context("stray", "CUDA_ERROR_ILLEGAL_ADDRESS");
}

fn copies_behind_a_fault_return_it() {
    let rig = Rig::new();
    let data = rig.queue.upload(&[1u32; 1024]).unwrap();
    let first = rig.context.alloc_pinned(1024).unwrap();
    let mut second = rig.context.alloc_pinned(1024).unwrap();
    let mut delay = rig.queue.alloc_zeroed(1).unwrap();
    let program = rig.program();
    let kernel = faulting_kernel(&rig, "stray");
    // The delay lets both copies be queued before the fault.
    rig::churn(&rig.queue, &program, &data, &mut delay, 20_000_000);
    // SAFETY: it touches no memory of this process: the device stops it.
    unsafe { rig.queue.launch(&kernel, Grid::threads(1), (8u64,)) }.unwrap();
    let transfer = rig.queue.read_async(&data, first).map_err(Error::from);
    let read = second.write().and_then(|mut second| rig.queue.read(&data, &mut second));
    refused(read, &["faulted"]);
    refused(transfer.and_then(|transfer| transfer.wait()), &["faulted"]);
    assert_named_once(&rig.runtime);
}

fn trap_loses_the_context() {
    lose_the_context("halt", "CUDA_ERROR_LAUNCH_FAILED");
}

fn fault_that_nobody_waited_for_is_reported() {
    let rig = Rig::new();
    start_faulting(&rig, "stray");
    assert_named_once(&rig.runtime);
}

fn other_devices_outlive_a_fault() {
    let runtime = Runtime::new();
    let devices = runtime.devices().unwrap();
    // A fault can take NVIDIA's OpenCL with it, since that runs on the same card.
    let card = devices[0].pci_address();
    let others = devices
        .iter()
        .filter(|device| device.pci_address() != card && !device.name().contains("NVIDIA"));
    let others: Vec<_> = others.map(|device| Rig::on(&runtime, device)).collect();
    assert!(others.iter().any(|other| !other.is_cuda()));

    let doomed = Rig::on(&runtime, &devices[0]);
    start_faulting(&doomed, "stray");
    refused(doomed.queue.finish(), &["faulted"]);
    others.iter().for_each(Rig::assert_usable);
    assert_named_once(&runtime);
}

fn poller_that_sees_the_fault_first_names_the_launch() {
    let rig = Rig::new();
    let queue = rig.context.new_queue().unwrap();
    let poll = || loop {
        queue.record()?.wait()?;
    };
    let seen: lastcall::Result<()> = std::thread::scope(|scope| {
        let poller = scope.spawn(poll);
        start_faulting(&rig, "stray");
        poller.join().unwrap()
    });
    refused(seen, &["faulted", &format!("stray at {}", file!())]);
    assert_named_once(&rig.runtime);
}
