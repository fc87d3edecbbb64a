//! `lastcall doctor`.

use testkit::{Driver, Trial, run};

use crate::harness::{LIMIT, lastcall, on, status, tests};

pub fn trials() -> Vec<Trial> {
    let mut trials = on(&Driver::selected(), &tests![doctor_tests_the_exit_on_the_device]);
    let broken = ["no-driver", "cuda-stub", "opencl-failing"].map(Driver::named);
    trials.extend(on(&broken, &tests![doctor_says_why_there_is_no_device]));
    trials.extend(on(&[Driver::named("standin")], &tests![doctor_reports_a_failed_exit_test]));
    trials
}

fn doctor_tests_the_exit_on_the_device(driver: &Driver) {
    let finished = run(lastcall(driver).arg("doctor"), LIMIT);
    let id = if driver.is_cuda() { "cuda:0  " } else { "opencl:0  " };
    let entry: Vec<_> = finished.stdout.lines().skip_while(|line| !line.starts_with(id)).collect();
    assert!(
        finished.success() && entry.get(2) == Some(&"  exit test: clean in 3 of 3 runs"),
        "{finished}"
    );
}

fn doctor_says_why_there_is_no_device(driver: &Driver) {
    let finished = run(lastcall(driver).arg("doctor"), LIMIT);
    assert_eq!(status(&finished), Some(3), "{finished}");
    let cause = if driver.name() == "cuda-stub" { "STUB_LIBRARY" } else { "opencl: " };
    assert!(finished.stdout.contains("No device") && finished.stdout.contains(cause), "{finished}");
}

fn doctor_reports_a_failed_exit_test(driver: &Driver) {
    // The library gives up on a release that hangs, and so leaks.
    let mut command = lastcall(driver);
    command.arg("doctor").env("DOOR_HANG", "cuModuleUnload").env("LASTCALL_DEADLINE", "0.5");
    let finished = run(&mut command, LIMIT);
    assert_eq!(status(&finished), Some(1), "{finished}");
    assert!(
        finished.stdout.contains("exit test: FAILED")
            && finished.stdout.contains("abandoned program"),
        "{finished}"
    );
}
