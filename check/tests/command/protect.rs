//! What protection does for a program, both under `lastcall run` and after `lastcall_protect`.

use std::os::unix::process::ExitStatusExt;

use testkit::{Driver, Scratch, Trial, run};

use crate::harness::{
    LIMIT, Way, assert_cured, assert_protected, compile, lastcall, on, protect_with, scenarios,
    status, tests,
};

pub fn trials() -> Vec<Trial> {
    let mut trials = on(
        &Driver::selected(),
        &tests![
            protection_keeps_output_and_status,
            protection_keeps_the_signal,
            protection_lets_late_releases_and_waits_succeed,
            protection_lets_exit_handlers_read_results,
            protection_lets_exit_handlers_join_workers,
            protection_survives_busy_workers,
            protection_survives_exit_from_a_callback,
            protection_leaves_a_forked_child_alone,
            deadline_drains_a_released_queue,
            deadline_waits_for_callbacks,
            deadline_is_kept_and_reported,
        ],
    );
    trials.extend(on(
        &[Driver::named("standin")],
        &tests![
            trace_says_what_was_kept_and_skipped,
            other_vendor_is_kept_on_request,
            pattern_that_matches_nothing_is_reported_once,
        ],
    ));
    trials.extend(on(&[Driver::named("pocl")], &tests![driver_leaves_the_same_files]));
    trials
}

/// CUDA refuses every call after its exit handler, so there the program must also fail alone. Most
/// OpenCL drivers happen to survive, and on those the scenario shows that no harm is done.
#[track_caller]
fn assert_late_use_works(driver: &Driver, scenario: &str, expected: &str) {
    let program = [scenarios(driver), scenario];
    match driver.is_cuda() {
        true => assert_cured(driver, &program, expected),
        false => assert_protected(driver, &program, expected),
    }
}

fn protection_keeps_output_and_status(driver: &Driver) {
    for way in Way::PROTECTED {
        let finished = way.run(driver, &[scenarios(driver), "fails"]);
        assert_eq!((status(&finished), &*finished.stdout), (Some(7), "result 1\n"), "{finished}");
    }
}

fn protection_keeps_the_signal(driver: &Driver) {
    for way in Way::PROTECTED {
        let finished = way.run(driver, &[scenarios(driver), "is_terminated"]);
        assert_eq!(finished.status.unwrap().signal(), Some(libc::SIGTERM), "{finished}");
    }
}

fn protection_lets_late_releases_and_waits_succeed(driver: &Driver) {
    for scenario in ["cleans_up_in_early_handler", "cleans_up_in_elf_destructor"] {
        assert_late_use_works(driver, scenario, "wait 0\nrelease 0\n");
    }
}

fn protection_lets_exit_handlers_read_results(driver: &Driver) {
    assert_protected(driver, &[scenarios(driver), "reads_in_timely_handler"], "result 2\n");
    assert_late_use_works(driver, "reads_in_early_handler", "result 2\n");
}

fn protection_lets_exit_handlers_join_workers(driver: &Driver) {
    for scenario in ["joins_in_timely_handler", "joins_in_early_handler"] {
        assert_protected(driver, &[scenarios(driver), scenario], "result 1\njoined 1\n");
    }
}

fn protection_survives_busy_workers(driver: &Driver) {
    assert_protected(driver, &[scenarios(driver), "exits_with_busy_workers"], "buffered\n");
}

fn protection_survives_exit_from_a_callback(driver: &Driver) {
    for way in Way::PROTECTED {
        let finished = way.run(driver, &[scenarios(driver), "exits_from_callback"]);
        assert_eq!(status(&finished), Some(7), "{finished}");
    }
}

fn protection_leaves_a_forked_child_alone(driver: &Driver) {
    assert_protected(driver, &[scenarios(driver), "forks_and_calls_nothing"], "");
    assert_protected(driver, &[scenarios(driver), "forks_before_start"], "result 1\nresult 1\n");
}

#[track_caller]
fn assert_waits(driver: &Driver, scenario: &str, expected: &str) {
    let program = [scenarios(driver), scenario];
    let finished = protect_with(lastcall(driver), &["--deadline", "60"], &program);
    assert_eq!((status(&finished), &*finished.stdout), (Some(0), expected), "{finished}");
    assert!(!finished.stderr.contains("lastcall: "), "{finished}");
}

fn deadline_drains_a_released_queue(driver: &Driver) {
    assert_waits(driver, "releases_queue_with_read_in_flight", "result 201\n");
}

fn deadline_waits_for_callbacks(driver: &Driver) {
    assert_waits(driver, "exits_with_slow_callback", "done 1\n");
}

fn deadline_is_kept_and_reported(driver: &Driver) {
    let program = [scenarios(driver), "exits_with_running_callback"];
    let finished = protect_with(lastcall(driver), &["--deadline", "0.2"], &program);
    assert!(finished.success() && finished.stderr.contains("still busy after 0.2 s"), "{finished}");
}

fn trace_says_what_was_kept_and_skipped(driver: &Driver) {
    for way in Way::PROTECTED {
        let mut command = way.command(driver, &[scenarios(driver), "clean"]);
        let finished = run(command.env("LASTCALL_TRACE", "1"), LIMIT);
        for text in
            ["libcuda.so.1 (the CUDA driver)", "skipped the exit handler at 0x", "left CUDA's"]
        {
            assert!(finished.stderr.contains(text), "no {text:?}: {finished}");
        }
    }
}

/// The small driver, under a name that no row has.
fn unknown_vendor() -> [String; 3] {
    let options = ["-shared", "-fPIC", "-pthread"];
    let library = compile("cc", "protection/driver.c", "libamdhip64.so.6", &options);
    [crate::measures::program(), "asks_late".into(), library]
}

fn other_vendor_is_kept_on_request(driver: &Driver) {
    let state = |options: &[&str]| protect_with(lastcall(driver), options, &unknown_vendor());
    assert_eq!(state(&[]).stdout, "state 4\nended\n");
    let kept = state(&["--keep", "amdhip*.so"]);
    assert_eq!((&*kept.stdout, &*kept.stderr), ("state 0\nended\n", ""));
    let mut inside = Way::Inside.command(driver, &unknown_vendor());
    assert_eq!(run(inside.env("LASTCALL_KEEP", "libamdhip64"), LIMIT).stdout, kept.stdout);
}

fn pattern_that_matches_nothing_is_reported_once(driver: &Driver) {
    let program = ["python3", "-c", "import subprocess; subprocess.run('true')"];
    let finished =
        protect_with(lastcall(driver), &["--keep", "libhsa", "--keep", "libc.so"], &program);
    let expected =
        "lastcall: no library in this process matches `libhsa`, so none was kept for it\n";
    assert_eq!((status(&finished), &*finished.stderr), (Some(0), expected));
}

fn driver_leaves_the_same_files(driver: &Driver) {
    let files = |way: Way| {
        let scratch = Scratch::new();
        let mut command = way.command(driver, &[scenarios(driver), "clean"]);
        command.envs(driver.cold_cache_env(scratch.path())).env("TMPDIR", scratch.path());
        assert!(run(&mut command, LIMIT).success());
        let mut list = std::process::Command::new("find");
        let list = run(list.arg(scratch.path()).args(["-type", "f", "-printf", "%d\n"]), LIMIT);
        let mut files: Vec<_> = list.stdout.lines().map(String::from).collect();
        files.sort();
        files
    };
    let alone = files(Way::Alone);
    assert!(!alone.is_empty());
    assert_eq!(Way::PROTECTED.map(files), [alone.clone(), alone]);
}
