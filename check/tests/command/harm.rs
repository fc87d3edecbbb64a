//! Do no harm: programs that end well alone, and that are easy to make worse.

use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use testkit::{Driver, Trial};

use crate::harness::{
    Way, assert_prints, assert_protected, check_with, compile, lastcall, on, only_if, scenarios,
    status, tests, works,
};

pub fn trials() -> Vec<Trial> {
    let standin = [Driver::named("standin")];
    let cuda = ["standin", "cuda"].map(Driver::named);
    let mut trials = on(
        &Driver::selected(),
        &tests![work_that_a_handler_stops_does_not_hold_the_exit, exit_from_a_signal_is_bounded],
    );
    trials.extend(on(
        &cuda,
        &tests![
            detached_context_is_never_touched,
            capture_survives_a_destroyed_stream,
            capture_survives_the_exit,
            nothing_is_read_beyond_the_arguments,
        ],
    ));
    trials.extend(on(
        &standin,
        &tests![
            wide_functions_get_all_their_arguments,
            drivers_own_thread_is_never_held,
            sanitizers_work_as_before,
            late_release_of_an_untracked_object_succeeds,
            program_keeps_its_own_runtime_and_thread_locals,
        ],
    ));
    trials.extend(on(&[Driver::named("pocl")], &tests![library_with_forwarders_is_the_programs]));
    let intel = Driver::selected().into_iter().filter(|driver| driver.name().starts_with("intel"));
    trials.extend(on(&Vec::from_iter(intel), &tests![exit_from_within_a_kernel_is_bounded]));
    let valgrind = on(&standin, &tests![valgrind_still_finds_its_errors]);
    trials.extend(only_if(works(&["valgrind", "--version"]), valgrind));
    trials
}

/// Asserts that the program succeeds with this output: alone, protected, and under `check`, which
/// finds nothing. `adjust` applies to each command.
#[track_caller]
fn assert_unharmed(
    driver: &Driver,
    program: &[&str],
    expected: &str,
    adjust: impl Fn(&mut Command),
) {
    for way in [Way::Alone, Way::Run, Way::Inside] {
        let mut command = way.command(driver, program);
        adjust(&mut command);
        assert_prints(&mut command, expected);
    }
    let mut command = lastcall(driver);
    adjust(&mut command);
    let checked = check_with(command, &[], program);
    checked.assert_clean();
    assert_eq!(checked.finished.stdout, expected);
}

fn driver_api() -> &'static str {
    static BUILT: OnceLock<String> = OnceLock::new();
    BUILT.get_or_init(|| compile("cc", "driver_api.c", "driver_api", &["-ldl"]))
}

pub fn small_cuda() -> &'static str {
    static BUILT: OnceLock<String> = OnceLock::new();
    let options = ["-shared", "-fPIC", "-Wl,-Bsymbolic,-soname,libcuda.so.1", "-pthread", "-ldl"];
    BUILT.get_or_init(|| compile("cc", "small_cuda.c", "small/libcuda.so.1", &options))
}

/// Puts `small_cuda.c` in the stand-in's place.
pub fn use_small_cuda(driver: &Driver, command: &mut Command) {
    if driver.name() == "standin" {
        command.env("LD_LIBRARY_PATH", Path::new(small_cuda()).parent().unwrap());
    }
}

#[track_caller]
fn assert_driver_api_unharmed(driver: &Driver, case: &str, expected: &str) {
    assert_unharmed(driver, &[driver_api(), case], expected, |it| use_small_cuda(driver, it));
}

fn work_that_a_handler_stops_does_not_hold_the_exit(driver: &Driver) {
    assert_protected(driver, &[scenarios(driver), "stops_work_in_handler"], "gave up 0\n");
}

fn exit_from_a_signal_is_bounded(driver: &Driver) {
    assert_protected(driver, &[scenarios(driver), "exits_from_signal_during_wait"], "");
}

fn exit_from_within_a_kernel_is_bounded(driver: &Driver) {
    assert_protected(driver, &[scenarios(driver), "exits_from_signal_during_kernel"], "");
}

fn detached_context_is_never_touched(driver: &Driver) {
    assert_driver_api_unharmed(driver, "detaches", "");
}

fn capture_survives_a_destroyed_stream(driver: &Driver) {
    assert_driver_api_unharmed(driver, "destroys_stream_in_capture", "");
}

fn capture_survives_the_exit(driver: &Driver) {
    assert_protected(driver, &[scenarios(driver), "exits_during_capture"], "joined 1\ncapture 0\n");
}

fn nothing_is_read_beyond_the_arguments(driver: &Driver) {
    assert_driver_api_unharmed(driver, "calls_at_the_top_of_a_stack", "");
}

fn wide_functions_get_all_their_arguments(driver: &Driver) {
    assert_driver_api_unharmed(driver, "calls_wide_functions", "15 20\n");
}

fn drivers_own_thread_is_never_held(driver: &Driver) {
    assert_driver_api_unharmed(driver, "has_a_driver_thread", "");
}

fn late_release_of_an_untracked_object_succeeds(driver: &Driver) {
    for (way, code) in [(Way::Alone, 4), (Way::Run, 0), (Way::Inside, 0)] {
        let mut command = way.command(driver, &[driver_api(), "closes_mapping_late"]);
        use_small_cuda(driver, &mut command);
        assert_prints(&mut command, &format!("push {code}, close {code}\n"));
    }
}

fn library_with_forwarders_is_the_programs(driver: &Driver) {
    let options = ["-shared", "-fPIC", "-DLIBRARY", "-ldl"];
    let library = compile("cc", "forwarders.c", "libforwarders.so", &options);
    let program = compile("cc", "forwarders.c", "forwarders", &[&library, "-ldl"]);
    assert_protected(driver, &[&program], "cleaned up\n");
    // The handler is older than the vendor's, and that is all that is wrong.
    let checked = check_with(lastcall(driver), &["--allow", "crash"], &[&program]);
    assert!(checked.rules().iter().all(|&rule| rule == "late-call"), "{checked}");
    checked.assert_found("late-call", "clean_up");
}

fn own_runtime() -> &'static str {
    static BUILT: OnceLock<String> = OnceLock::new();
    BUILT.get_or_init(|| {
        let options = ["-shared", "-fPIC", "-DLIBRARY", "-Wl,-soname,libgcc_s.so.1"];
        let library = compile("cc", "own_runtime.c", "newer/libgcc_s.so.1", &options);
        let options = [&library, "-static-libgcc", "-Wl,-rpath,$ORIGIN/newer"];
        compile("cc", "own_runtime.c", "own_runtime", &options)
    })
}

fn program_keeps_its_own_runtime_and_thread_locals(driver: &Driver) {
    assert_prints(&mut Way::Run.command(driver, &[own_runtime()]), "");
    let checked = check_with(lastcall(driver), &[], &[own_runtime()]);
    assert!(checked.finished.stderr.ends_with("exited with status 0\n"), "{checked}");
}

fn sanitizers_work_as_before(driver: &Driver) {
    for sanitizer in ["address", "thread"] {
        let options = [&*format!("-fsanitize={sanitizer}"), "-ldl"];
        let program = compile("cc", "driver_api.c", sanitizer, &options);
        assert_unharmed(driver, &[&program, "calls_wide_functions"], "15 20\n", |command| {
            use_small_cuda(driver, command);
        });
    }
}

fn valgrind_still_finds_its_errors(driver: &Driver) {
    let program = ["valgrind", "--error-exitcode=9", own_runtime(), "overflow"];
    let finished = Way::Run.run(driver, &program);
    assert_eq!(status(&finished), Some(9), "{finished}");
    assert!(finished.stderr.contains("ERROR SUMMARY: 1 errors"), "{finished}");
}
