//! What protection does for a program, both under `lastcall run` and after `lastcall_protect`.

use std::os::unix::process::ExitStatusExt;

use testkit::{DoorLog, Driver, Finished, Scratch, Trial, run};

use crate::harness::{
    LIMIT, Way, assert_protected, lastcall, on, protect_with, scenarios, status, tests,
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
            protection_drains_a_released_queue,
            protection_waits_for_callbacks,
            protection_fences_busy_workers,
            protection_survives_exit_from_a_callback,
            run_gives_up_at_the_deadline,
            protection_leaves_a_forked_child_alone,
        ],
    );
    trials.extend(on(
        &[Driver::named("standin")],
        &tests![protection_keeps_late_releases_from_the_driver],
    ));
    trials
}

#[track_caller]
fn assert_prints(driver: &Driver, scenario: &str, expected: &str) {
    assert_protected(driver, &[scenarios(driver), scenario], expected);
}

fn protected(driver: &Driver, scenario: &str) -> [Finished; 2] {
    Way::PROTECTED.map(|way| way.run(driver, &[scenarios(driver), scenario]))
}

fn protection_keeps_output_and_status(driver: &Driver) {
    for finished in protected(driver, "fails") {
        assert_eq!((status(&finished), &*finished.stdout), (Some(7), "result 1\n"), "{finished}");
    }
}

fn protection_keeps_the_signal(driver: &Driver) {
    for finished in protected(driver, "is_terminated") {
        assert_eq!(finished.status.unwrap().signal(), Some(libc::SIGTERM), "{finished}");
    }
}

fn protection_lets_late_releases_and_waits_succeed(driver: &Driver) {
    for scenario in ["cleans_up_in_early_handler", "cleans_up_in_elf_destructor"] {
        assert_prints(driver, scenario, "wait 0\nrelease 0\n");
    }
}

fn protection_keeps_late_releases_from_the_driver(driver: &Driver) {
    for way in Way::PROTECTED {
        let scratch = Scratch::new();
        let log = scratch.path().join("door.log");
        let mut command = way.command(driver, &[scenarios(driver), "cleans_up_in_early_handler"]);
        let finished = run(command.env("DOOR_LOG", &log), LIMIT);
        let log = DoorLog::read(&log);
        assert!(finished.success() && !log.created().is_empty(), "{finished}");
        assert_eq!((log.released(), log.failed_releases()), (vec![], vec![]));
    }
}

fn protection_lets_exit_handlers_read_results(driver: &Driver) {
    for scenario in ["reads_in_timely_handler", "reads_in_early_handler"] {
        assert_prints(driver, scenario, "result 2\n");
    }
}

fn protection_lets_exit_handlers_join_workers(driver: &Driver) {
    for scenario in ["joins_in_timely_handler", "joins_in_early_handler"] {
        assert_prints(driver, scenario, "result 1\njoined 1\n");
    }
}

fn protection_drains_a_released_queue(driver: &Driver) {
    assert_prints(driver, "releases_queue_with_read_in_flight", "result 201\n");
}

fn protection_waits_for_callbacks(driver: &Driver) {
    assert_prints(driver, "exits_with_slow_callback", "done 1\n");
}

fn protection_fences_busy_workers(driver: &Driver) {
    for _ in 0..2 {
        assert_prints(driver, "exits_with_busy_workers", "buffered\n");
    }
}

fn protection_survives_exit_from_a_callback(driver: &Driver) {
    for finished in protected(driver, "exits_from_callback") {
        assert_eq!(status(&finished), Some(7), "{finished}");
    }
}

fn run_gives_up_at_the_deadline(driver: &Driver) {
    let program = [scenarios(driver), "exits_with_running_callback"];
    let finished = protect_with(lastcall(driver), &["--deadline", "0.2"], &program);
    assert!(finished.success() && finished.stderr.contains("still busy after 0.2 s"), "{finished}");
}

fn protection_leaves_a_forked_child_alone(driver: &Driver) {
    assert_prints(driver, "forks_and_calls_nothing", "");
    assert_prints(driver, "forks_before_start", "result 1\nresult 1\n");
}
