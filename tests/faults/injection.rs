//! Every driver call of a full workload is made to fail, one in each run.

use std::sync::mpsc;

use lastcall::{Feature, Grid, Report, Result, Runtime, Source};
use testkit::{Case, DoorLog, Driver, Failed, Scratch, Trial};

use crate::rig::kinds::use_every_kind;
use crate::rig::{PATIENCE, exporter};

pub fn all() -> Vec<Case> {
    let common = Case::new("common_workload", || account_for_every_object(work));
    let rarer = Case::new("rarer_kinds", || {
        account_for_every_object(|runtime| {
            let context = runtime.default_device()?.open()?;
            if context.device().supports(Feature::Export) {
                let opened = exporter::open(&context, 2)?;
                assert_eq!(context.new_queue()?.download(&opened)?, [2, 2]);
            }
            use_every_kind(&context).map(std::mem::forget)
        });
    });
    // PoCL keeps no such build, so it is apart from the many calls of the others.
    let headers = Case::new("build_with_headers", || {
        account_for_every_object(|runtime| {
            let text = "#include \"empty.h\"";
            let source = Source::new().header("empty.h", "").cuda_c(text).opencl_c(text);
            runtime.default_device()?.open()?.build(source).map(std::mem::forget)
        });
    });
    [common, rarer, headers].map(|workload| workload.on(&[])).into()
}

pub fn trials() -> Vec<Trial> {
    let on_each_driver = |workload: Case| {
        ["standin", "pocl"].map(|driver| {
            let (name, workload) =
                (format!("any_call_may_fail_in_{}", workload.name()), workload.clone());
            Driver::named(driver).trial(&name, move |driver| fail_each_call(&workload, driver))
        })
    };
    all().into_iter().flat_map(on_each_driver).collect()
}

fn fail_each_call(workload: &Case, driver: &Driver) -> Result<(), Failed> {
    let scratch = Scratch::new();
    // Polls make the number of calls vary, so go on until a run ends before the nth.
    for nth in 1.. {
        let path = scratch.path().join(nth.to_string());
        let mut command = workload.command(driver);
        let finished = testkit::run(
            command.env("DOOR_LOG", &path).env("DOOR_FAIL_NTH", nth.to_string()),
            PATIENCE,
        );
        let log = DoorLog::read(&path);
        if !finished.success() {
            return Err(format!(
                "call {nth}, {:?}: {}{}",
                log.injected(),
                finished.stdout,
                finished.stderr
            )
            .into());
        }
        log.check_order()?;
        if log.injected().is_none() {
            assert!(nth > 20, "the workload made only {nth} calls");
            return Ok(log.check()?);
        }
    }
    unreachable!()
}

fn account_for_every_object(work: fn(&Runtime) -> Result<()>) {
    let runtime = Runtime::new();
    let outcome = work(&runtime);
    let report = runtime.shutdown();
    let log = DoorLog::current();
    assert!(report.is_complete(), "{report}");
    assert!(
        log.injected().is_some() || (outcome.is_ok() && report.is_clean()),
        "{outcome:?} {report}"
    );
    for object in log.leaked().into_iter().chain(log.failed_releases()) {
        assert!(names(&report, object), "{object} is not in the report: {report}");
    }
}

/// Whether the report tells of an object of the kind that the door gives.
fn names(report: &Report, object: &str) -> bool {
    let kinds: &[&str] = match object.split_whitespace().next().unwrap() {
        "context" => &["context"],
        "stream" | "queue" => &["queue", "pinned memory"],
        "module" | "program" => &["program"],
        "kernel" => &["kernel"],
        "event" => &["event"],
        "executable" => &["recording"],
        "opened" => &["opened buffer"],
        "sampler" => &["sampler"],
        "surface" | "texture" => &["image"],
        _ => &[
            "buffer",
            "unified buffer",
            "exportable buffer",
            "opened buffer",
            "image",
            "pinned memory",
        ],
    };
    let mut incidents = report.failed().iter().chain(report.abandoned());
    incidents.any(|incident| {
        kinds.contains(&incident.node().kind()) || incident.reason().contains("internal objects")
    })
}

fn work(runtime: &Runtime) -> Result<()> {
    let source = Source::new()
        .cuda_c(r#"extern "C" __global__ void twice(unsigned *data) { data[threadIdx.x] *= 2; }"#)
        .opencl_c("kernel void twice(global uint *data) { data[get_global_id(0)] *= 2; }");
    let context = runtime.default_device()?.open()?;
    let (first, second) = (context.new_queue()?, context.new_queue()?);
    let twice = context.build(source)?.kernel("twice")?;

    let mut data = first.upload(&[1u32; 260])?;
    let start = first.record()?;
    // SAFETY: each launch has a thread for each of the four elements that it is given.
    unsafe {
        first.launch(&twice, Grid::groups(1, 4), (data.slice_mut(..4)?,))?;
        second.launch(&twice, Grid::groups(1, 4), (data.slice_mut(256..)?,))?;
    }
    let mut copy = second.alloc_zeroed::<u32>(260)?;
    let mut recorder = context.new_recorder();
    recorder.copy(&data, &mut copy)?;
    first.replay(&recorder.finish()?)?;
    drop(first.upload_nowait(&[0u8])?);
    drop(data);
    let transfer = second.read_async(&copy, context.alloc_pinned(260)?)?;
    transfer.event().elapsed_since(&start)?;
    let (send, called) = mpsc::channel();
    transfer.event().on_complete(move |result| _ = send.send(result))?;
    called.recv_timeout(PATIENCE).expect("a callback runs whatever fails")?;

    // Whatever failed on the way, a result that is returned is right.
    let host = transfer.wait()?;
    assert_eq!(host.read()?.iter().sum::<u32>(), 268);
    assert_eq!(first.download(&copy)?, *host.read()?);
    std::mem::forget((copy, twice, host));
    Ok(())
}
