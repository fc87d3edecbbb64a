//! For each rule, a planted fault that is found and a look-alike that is not.

use std::collections::BTreeSet;
use std::fs;

use testkit::{Driver, Trial};

use crate::harness::{
    check, check_with, compile, frames, has_frame, lastcall, on, scenarios, source, tests,
};

/// Scenarios that are legal, and the rule that each comes close to breaking.
const LOOK_ALIKES: &[(&str, &str)] = &[
    ("leak", "clean"),
    ("leak", "releases_parents_first"),
    ("use-after-release", "reuses_addresses"),
    ("double-release", "retains_and_releases"),
    ("late-call", "reads_in_timely_handler"),
    ("thread-at-exit", "exits_with_idle_thread"),
    ("thread-at-exit", "joins_in_timely_handler"),
    ("call-after-fork", "forks_before_start"),
    ("call-after-fork", "forks_and_calls_nothing"),
    ("call-in-callback", "queries_in_callback"),
    ("crash", "recovers_from_signal"),
];

pub fn trials() -> Vec<Trial> {
    let drivers = Driver::selected();
    let mut trials = on(
        &drivers,
        &tests![
            leak_names_the_line_that_made_it,
            every_kind_of_object_can_leak,
            leaks_from_one_place_are_folded,
            leak_in_a_child_that_skips_exit_is_found,
            use_after_release_is_refused,
            launch_with_a_released_argument_is_refused,
            use_after_the_context_is_refused,
            double_release_is_refused,
            call_from_an_early_exit_handler_is_late,
            call_from_an_elf_destructor_is_late,
            unfinished_work_is_in_flight,
            running_callback_is_in_flight,
            finished_work_is_not_in_flight,
            calling_thread_at_exit_is_found,
            call_after_fork_is_found,
            forbidden_call_in_a_callback_is_found,
            crash_has_its_stack_and_last_calls,
            crash_of_a_grandchild_has_its_phase,
        ],
    );
    for driver in &drivers {
        trials.extend(LOOK_ALIKES.iter().map(|&(rule, scenario)| {
            driver.trial(
                &format!("no_{}_when_it_{scenario}", rule.replace('-', "_")),
                move |driver| {
                    check(driver, &[], scenario).assert_clean();
                    Ok(())
                },
            )
        }));
    }
    trials.extend(on(
        &[Driver::named("oclgrind")],
        &tests![call_after_the_vendors_thread_locals_is_late],
    ));
    trials
        .extend(on(&[Driver::named("standin")], &tests![cuda_runtimes_own_teardown_is_no_finding]));
    let cuda = ["standin", "cuda"].map(Driver::named);
    trials.extend(on(
        &cuda,
        &tests![
            work_in_a_destroyed_stream_is_in_flight,
            work_with_no_current_context_is_in_flight,
            address_inside_freed_pool_memory_is_refused,
            primary_context_can_be_released_twice
        ],
    ));
    let with_quick_start = ["standin", "oclgrind", "cuda"].map(Driver::named);
    trials.extend(on(&with_quick_start, &tests![hang_has_its_phase_and_last_calls]));
    trials
}

fn code(driver: &Driver, cuda: i32, opencl: i32) -> String {
    format!("error {}\n", if driver.is_cuda() { cuda } else { opencl })
}

fn leak_names_the_line_that_made_it(driver: &Driver) {
    let checked = check(driver, &[], "leaks_one_buffer");
    let leak = checked.only("leak");
    assert_eq!(
        (&leak["object"]["kind"], &leak["object"]["bytes"]),
        (&"memory object".into(), &64.into())
    );
    let caller = frames(leak, "made").nth(1).unwrap();
    assert_eq!(caller["function"], "leaks_one_buffer()");
    assert!(caller["file"].as_str().unwrap().ends_with("scenarios.cpp"));
    let text = fs::read_to_string(source("scenarios.cpp")).unwrap();
    let line = text.lines().nth(caller["line"].as_u64().unwrap() as usize - 1);
    assert_eq!(line.map(str::trim), Some("allocate();"));
}

fn every_kind_of_object_can_leak(driver: &Driver) {
    let checked = check(driver, &[], "leaks_everything");
    let kinds: BTreeSet<_> = checked
        .findings("leak")
        .iter()
        .map(|leak| leak["object"]["kind"].as_str().unwrap())
        .collect();
    let expected: &[_] = match driver.is_cuda() {
        true => &["context", "stream", "module", "memory object", "host memory object", "event"],
        false => &["context", "queue", "program", "kernel", "memory object", "sampler", "event"],
    };
    assert_eq!(kinds, expected.iter().copied().collect(), "{checked}");
}

fn leaks_from_one_place_are_folded(driver: &Driver) {
    let checked = check(driver, &[], "leaks_in_a_loop");
    let leak = checked.only("leak");
    assert_eq!((&leak["count"], &leak["object"]["bytes"]), (&5.into(), &320.into()));
}

fn leak_in_a_child_that_skips_exit_is_found(driver: &Driver) {
    assert!(has_frame(
        check(driver, &[], "leaks_then_skips_exit").only("leak"),
        "made",
        "in_child"
    ));
}

fn use_after_release_is_refused(driver: &Driver) {
    let checked = check(driver, &[], "uses_released_buffer");
    let finding = checked.only("use-after-release");
    for (role, function) in [("made", "allocate"), ("released", "release"), ("used", "start_read")]
    {
        assert!(has_frame(finding, role, function), "{checked}");
    }
    assert_eq!(checked.finished.stdout, code(driver, 1, -38));
}

fn launch_with_a_released_argument_is_refused(driver: &Driver) {
    let checked = check(driver, &[], "launches_released_argument");
    assert!(has_frame(checked.only("use-after-release"), "used", "launch("), "{checked}");
    assert_eq!(checked.finished.stdout, code(driver, 1, -38));
}

fn use_after_the_context_is_refused(driver: &Driver) {
    let checked = check(driver, &["--allow", "leak"], "uses_lost_context");
    let kind = &checked.only("use-after-release")["object"]["kind"];
    assert_eq!(kind, if driver.is_cuda() { "stream" } else { "context" });
    assert_eq!(checked.finished.stdout, code(driver, 400, -34));
}

fn double_release_is_refused(driver: &Driver) {
    let checked = check(driver, &[], "releases_twice");
    let finding = checked.only("double-release");
    assert_ne!(
        frames(finding, "released").nth(1).unwrap()["line"],
        frames(finding, "used").nth(1).unwrap()["line"]
    );
    assert_eq!(checked.finished.stdout, code(driver, 1, -38));
}

fn call_from_an_early_exit_handler_is_late(driver: &Driver) {
    check(driver, &[], "cleans_up_in_early_handler").assert_found("late-call", "say_clean_up");
}

fn call_from_an_elf_destructor_is_late(driver: &Driver) {
    check(driver, &[], "cleans_up_in_elf_destructor").assert_found("late-call", "elf_destructor");
}

fn call_after_the_vendors_thread_locals_is_late(driver: &Driver) {
    let checked = check(driver, &[], "cleans_up_in_thread_local");
    checked.assert_found("late-call", "stop");
    assert!(checked.finished.stderr.contains("thread-locals were destroyed"), "{checked}");
}

fn cuda_runtimes_own_teardown_is_no_finding(driver: &Driver) {
    let options = ["-shared", "-fPIC", "-DLIBRARY", "-Wl,-soname,libcuda.so.0"];
    let library = compile("cc", "cuda_runtime.c", "libcuda.so.0", &options);
    let program =
        compile("cc", "cuda_runtime.c", "cuda_runtime", &[&library, "-Wl,-rpath,$ORIGIN"]);
    let check_as = |role: &str| check_with(lastcall(driver), &[], &[&*program, role]);
    check_as("runtime").assert_clean();
    check_as("resetting-runtime").assert_clean();
    check_as("forking-runtime").assert_clean();
    let checked = check_as("program");
    assert_eq!(checked.findings("late-call").len(), 2, "{checked}");
}

fn unfinished_work_is_in_flight(driver: &Driver) {
    check(driver, &["--allow", "leak"], "exits_with_work")
        .assert_found("in-flight-at-exit", "launch(");
}

fn work_in_a_destroyed_stream_is_in_flight(driver: &Driver) {
    check(driver, &["--allow", "leak"], "destroys_busy_stream")
        .assert_found("in-flight-at-exit", "launch(");
}

fn work_with_no_current_context_is_in_flight(driver: &Driver) {
    check(driver, &["--allow", "leak"], "launches_with_no_current_context")
        .assert_found("in-flight-at-exit", "launch(");
}

fn address_inside_freed_pool_memory_is_refused(driver: &Driver) {
    for scenario in
        ["launches_into_freed_pool_memory", "launches_into_freed_memory_with_no_current_context"]
    {
        let checked = check(driver, &[], scenario);
        assert_eq!(checked.only("use-after-release")["stacks"][1]["call"], "cuMemFreeAsync");
        assert_eq!(checked.finished.stdout, "error 1\n");
    }
}

fn primary_context_can_be_released_twice(driver: &Driver) {
    assert_eq!(
        check(driver, &[], "releases_context_twice").only("double-release")["object"]["kind"],
        "context"
    );
}

fn running_callback_is_in_flight(driver: &Driver) {
    let checked = check(driver, &["--allow", "leak"], "exits_with_running_callback");
    checked.assert_found("in-flight-at-exit", "when_done");
    assert!(checked.finished.stderr.contains("the callback given to"), "{checked}");
}

fn finished_work_is_not_in_flight(driver: &Driver) {
    check(driver, &["--allow", "leak"], "exits_after_unawaited_work").assert_clean();
}

fn calling_thread_at_exit_is_found(driver: &Driver) {
    check(driver, &[], "exits_with_calling_thread").assert_found("thread-at-exit", "query");
}

fn call_after_fork_is_found(driver: &Driver) {
    check(driver, &[], "calls_after_fork").assert_found("call-after-fork", "in_child");
}

fn forbidden_call_in_a_callback_is_found(driver: &Driver) {
    assert!(has_frame(
        check(driver, &[], "blocks_in_callback").only("call-in-callback"),
        "used",
        "forbidden_in_callback"
    ));
}

fn crash_has_its_stack_and_last_calls(driver: &Driver) {
    let checked = check(driver, &[], "crashes");
    let crash = checked.only("crash");
    assert_eq!(
        (&crash["message"], &crash["phase"]),
        (&"killed by SIGSEGV before exit".into(), &"running".into())
    );
    assert!(has_frame(crash, "crashed", "crashes()"), "{checked}");
    assert_eq!(
        crash["last_calls"][0]["calls"][3],
        if driver.is_cuda() { "cuStreamSynchronize" } else { "clFinish" }
    );
}

fn crash_of_a_grandchild_has_its_phase(driver: &Driver) {
    let program = ["sh", "-c", "\"$0\" crashes_in_handler; true", scenarios(driver)];
    let checked = check_with(lastcall(driver), &[], &program);
    assert_eq!(checked.only("crash")["phase"], "exit-handlers");
}

fn hang_has_its_phase_and_last_calls(driver: &Driver) {
    let checked = check(driver, &["--timeout", "10"], "hangs_in_handler");
    let hang = checked.only("hang");
    assert_eq!(hang["phase"], "exit-handlers");
    let last = if driver.is_cuda() { "cuDevicePrimaryCtxRelease" } else { "clReleaseContext" };
    assert_eq!(hang["last_calls"][0]["calls"][3], last);
}
