//! Tests of the test fixtures, through raw driver calls: correct use passes the door, and
//! each kind of misuse is stopped there.

mod cuda;
mod opencl;
mod raw;

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use testkit::{Case, DoorEvent, DoorLog, Driver, Finished, Scratch, Trial, case, cases};

/// Each misuse: the driver to try it on, and what the door must say as it aborts.
fn misuses() -> Vec<(Case, &'static str, &'static str)> {
    let on_standin = [
        (case!(cuda::unload_in_flight), "released with work in flight"),
        (case!(cuda::free_in_flight), "released with work in flight"),
        (case!(cuda::free_on_other_stream), "released with work in flight"),
        (case!(cuda::free_pinned_in_flight), "released with work in flight"),
        (case!(cuda::context_before_stream), "before its child, stream"),
        (case!(cuda::context_released_twice), "double release"),
        (case!(cuda::stream_released_twice), "double release of stream"),
        (case!(cuda::memory_freed_twice), "double release"),
        (case!(cuda::released_stream_used), "use after release of stream"),
        (case!(cuda::freed_memory_launched), "use after release"),
        (case!(cuda::exit_with_thread_inside), "still inside"),
        (case!(cuda::call_in_forked_child), "forked child"),
    ];
    let misplaced =
        Case::new("another_platform", opencl::queue_and_context).env("DOOR_PLATFORM", "NVIDIA");
    let on_pocl = [
        (misplaced, "the test is for"),
        (case!(opencl::context_before_queue), "before its child, queue"),
        (case!(opencl::context_before_event), "before its child, event"),
        (case!(opencl::program_before_kernel), "before its child, kernel"),
        (case!(opencl::buffer_before_sub_buffer), "before its child, memory"),
        (case!(opencl::queue_released_twice), "double release of queue"),
        (case!(opencl::released_event_awaited), "use after release of event"),
        (case!(opencl::released_argument_launched), "use after release of memory"),
    ];
    let standin = on_standin.map(|(case, message)| (case.on(&[]), "standin", message));
    let pocl = on_pocl.map(|(case, message)| (case.on(&[]), "pocl", message));
    standin.into_iter().chain(pocl).collect()
}

fn run(case: &Case, driver: &Driver, seconds: u64) -> (Finished, DoorLog) {
    let scratch = Scratch::new();
    let log = scratch.path().join("door.log");
    let finished =
        testkit::run(case.command(driver).env("DOOR_LOG", &log), Duration::from_secs(seconds));
    (finished, DoorLog::read(&log))
}

fn aborts((case, driver, message): (Case, &str, &'static str)) -> Trial {
    Driver::named(driver).trial(&format!("{}_aborts", case.name()), move |driver| {
        let (finished, log) = run(&case, driver, 60);
        assert_eq!(
            finished.status.and_then(|status| status.signal()),
            Some(libc::SIGABRT),
            "{finished}"
        );
        assert!(finished.stderr.contains(message), "{finished}");
        assert!(log.check().is_err_and(|why| why.contains(message)), "{log:?}");
        Ok(())
    })
}

fn each_call_can_fail(case: Case, driver: &str) -> Trial {
    Driver::named(driver).trial("each_call_can_fail", move |driver| {
        let with =
            |nth: usize| run(&case.clone().env("DOOR_FAIL_NTH", nth.to_string()), driver, 60);
        let (finished, counted) = with(0);
        assert!(finished.success(), "{finished}");
        assert_eq!((counted.injected(), counted.check()), (None, Ok(())));
        for (index, function) in counted.calls().into_iter().enumerate() {
            assert_eq!(with(index + 1).1.injected(), Some(function));
        }
        // The call before last releases the context's only child.
        let (finished, log) = with(counted.calls().len() - 1);
        assert!(finished.success(), "{finished}");
        assert_eq!((log.failed_releases().len(), log.released()), (1, vec!["context"]));
        Ok(log.check()?)
    })
}

fn hung_call_meets_time_limit() -> Trial {
    Driver::named("standin").trial("hung_call_meets_time_limit", |driver| {
        let case = case!(cuda::stream_and_context).env("DOOR_HANG", "cuStreamCreate");
        let (finished, log) = run(&case, driver, 3);
        assert_eq!(finished.status, None);
        let function = "cuStreamCreate".into();
        assert_eq!(log.events.last().map(|(_, event)| event), Some(&DoorEvent::Hang { function }));
        Ok(())
    })
}

fn check_rejects_bad_logs() -> Trial {
    Trial::test("check_rejects_bad_logs", || {
        let made = "7 create context 1 0\n7 create queue 2 1\n";
        for (rest, why) in [
            ("", "never released: context, queue"),
            ("7 release context 1\n", "before its queue"),
            ("7 release queue 2\n7 release queue 2\n", "twice"),
            ("8 release queue 2\n", "another process"),
            ("7 failed-release queue 2 4 error\n", "never released: context, queue"),
        ] {
            let checked = DoorLog::parse(&format!("{made}{rest}")).check();
            assert!(checked.as_ref().is_err_and(|text| text.contains(why)), "{rest}: {checked:?}");
        }
        assert_eq!(DoorLog::default().check(), Err("no object was made".into()));
        Ok(())
    })
}

fn trials() -> Vec<Trial> {
    let mut trials: Vec<Trial> = misuses().into_iter().map(aborts).collect();
    trials.extend([
        each_call_can_fail(case!(cuda::stream_and_context), "standin"),
        each_call_can_fail(case!(opencl::queue_and_context), "pocl"),
        hung_call_meets_time_limit(),
    ]);
    trials.retain(|trial| {
        Driver::named(trial.name().split(':').next().unwrap_or_default()).is_selected()
    });
    trials.push(check_rejects_bad_logs());
    trials
}

fn main() {
    // These run on a real card too, which keeps the stand-in true to it.
    let on_cuda = cases![
        cuda::stream_and_context,
        cuda::kernel_with_shared_memory_runs,
        cuda::stream_stands_in_for_a_current_context,
        cuda::null_write_is_sticky,
        cuda::trap_is_sticky,
        cuda::callback_may_query_its_stream,
        cuda::modules_and_unpinning_wait_for_every_stream,
        cuda::late_call_is_refused,
        cuda::free_spoils_capture_unless_relaxed,
        cuda::bad_ptx_is_refused,
    ];
    let mut all: Vec<Case> = on_cuda.into_iter().map(Case::cuda).collect();
    let broken_cuda = ["cuda-stub", "cuda-old", "cuda-missing-symbol", "cuda-no-device"];
    let broken_opencl = ["opencl-no-device", "opencl-failing", "pocl-among-broken", "everything"];
    all.extend([
        case!(cuda::remade_context_has_new_id).cuda().env("DOOR_ALLOW", "context-loss"),
        // A real driver may refuse a call there, and need not.
        case!(cuda::callback_may_not_allocate).on(&["standin"]),
        case!(cuda::bad_cubin_is_refused).on(&["standin"]),
        case!(cuda::libcuda_is_broken_as_named).on(&broken_cuda).without_door_check(),
        case!(opencl::queue_and_context).opencl(),
        case!(opencl::kernel_runs).opencl(),
        case!(opencl::platforms_are_as_named).on(&broken_opencl).without_door_check(),
    ]);
    all.extend(misuses().into_iter().map(|(case, ..)| case));
    testkit::main_with(&all, trials);
}
