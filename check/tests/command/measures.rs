//! Each measure of protection beyond keeping the drivers alive, with a program that needs it.
//!
//! A debug build leaves out the measures that `LASTCALL_TEST_WITHOUT` names.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;

use testkit::{Driver, Finished, Trial, run};

use crate::harness::{
    LIMIT, Way, assert_cured, assert_prints, assert_protected, cache, compile, on, only_if,
    scenarios, status, tests, works,
};

pub fn trials() -> Vec<Trial> {
    let [none, pocl] = ["no-driver", "pocl"].map(|it| [Driver::named(it)]);
    let mut trials = on(
        &none,
        &tests![
            stale_release_never_reaches_the_driver,
            wait_after_a_reset_is_refused,
            thread_that_outlives_a_static_is_held,
            crash_of_the_exiting_thread_is_not_hidden,
            driver_that_is_closed_at_exit_stays_loaded,
            drivers_thread_locals_are_kept,
            child_that_cannot_see_its_images_still_ends,
            exit_calls_no_allocator,
            second_exit_that_is_joined_ends_the_process,
            drivers_function_is_still_found_in_its_file,
        ],
    );
    // From glibc 2.41 on, `exit` has a lock of its own.
    let is_old = ["sh", "-c", "test $(getconf GNU_LIBC_VERSION | cut -d. -f2) -lt 41"];
    trials.extend(only_if(works(&is_old), on(&none, &tests![second_exit_waits_its_turn])));
    let unwinds = ["python3", "-c", "import sys; assert sys.version_info < (3, 13, 8)"];
    trials.extend(only_if(works(&unwinds), on(&none, &tests![daemon_thread_is_parked])));
    let runtime = on(&none, &tests![stripped_static_cuda_runtime_is_kept]);
    trials.extend(only_if(static_runtime().is_some(), runtime));
    trials.extend(on(&pocl, &tests![drivers_profile_is_printed, shared_llvm_ends_last]));
    trials
}

pub fn program() -> String {
    compile("cc", "protection/measures.c", "measures", &["-pthread", "-ldl"])
}

fn case(name: &str) -> [String; 3] {
    let options = ["-shared", "-fPIC", "-pthread", "-Wl,-soname,libcuda.so.1,-z,relro"];
    [program(), name.into(), compile("cc", "protection/driver.c", "exact/libcuda.so.1", &options)]
}

fn run_without(measure: &str, mut command: Command) -> Finished {
    run(command.env("LASTCALL_TEST_WITHOUT", measure), LIMIT)
}

/// Asserts that the protected program succeeds with this output, and without `measure` does not.
#[track_caller]
fn assert_needs(
    measure: &str,
    driver: &Driver,
    program: &[impl AsRef<std::ffi::OsStr>],
    expected: &str,
) {
    assert_protected(driver, program, expected);
    let without = run_without(measure, Way::Run.command(driver, program));
    assert!(!without.success() || without.stdout != expected, "{measure} is not needed: {without}");
}

/// The same for a case that ends well alone.
#[track_caller]
fn assert_is_harmed_without(measure: &str, driver: &Driver, name: &str) {
    assert_prints(&mut Way::Alone.command(driver, &case(name)), "ended\n");
    assert_needs(measure, driver, &case(name), "ended\n");
}

fn stale_release_never_reaches_the_driver(driver: &Driver) {
    assert_is_harmed_without("cuda-releases", driver, "releases_twice");
}

fn wait_after_a_reset_is_refused(driver: &Driver) {
    assert_is_harmed_without("cuda-reset", driver, "resets");
}

fn thread_that_outlives_a_static_is_held(driver: &Driver) {
    assert_is_harmed_without("holding", driver, "has_a_worker");
}

fn driver_that_is_closed_at_exit_stays_loaded(driver: &Driver) {
    assert_needs("pinning", driver, &case("closes_the_driver"), "state 0\nended\n");
}

fn crash_of_the_exiting_thread_is_not_hidden(driver: &Driver) {
    for way in Way::PROTECTED {
        let finished = way.run(driver, &case("crashes_by_itself"));
        assert_eq!(finished.status.unwrap().signal(), Some(libc::SIGSEGV), "{finished}");
    }
}

fn second_exit_waits_its_turn(driver: &Driver) {
    assert_needs("turns", driver, &case("exits_twice"), "ended\n");
}

fn second_exit_that_is_joined_ends_the_process(driver: &Driver) {
    let limit = std::time::Duration::from_secs(8);
    let [alone, protected] = [Way::Alone, Way::Run]
        .map(|way| status(&run(&mut way.command(driver, &case("joins_a_second_exit")), limit)));
    assert_eq!(protected, alone);
}

fn child_that_cannot_see_its_images_still_ends(driver: &Driver) {
    assert_protected(driver, &case("forks_beside_an_unwinder"), "ended\n");
}

/// The C library also has the exit guard, which does.
fn exit_calls_no_allocator(driver: &Driver) {
    assert_prints(&mut Way::Run.command(driver, &case("exits_inside_malloc")), "ended\n");
}

fn drivers_function_is_still_found_in_its_file(driver: &Driver) {
    assert_protected(driver, &case("looks_for_the_driver"), "libcuda.so.1\nended\n");
}

fn daemon_thread_is_parked(driver: &Driver) {
    let script = "import ctypes, os, sys, threading
read, write = os.pipe()
threading.Thread(target=ctypes.PyDLL(sys.argv[1]).wait_in_library, args=[write], daemon=True).start()
os.read(read, 1)";
    let library = compile("c++", "unwinds.cpp", "libunwinds.so", &["-shared", "-fPIC"]);
    let command = || Way::Run.command(driver, &["python3", "-c", script, &library]);
    assert_prints(&mut command(), "");
    assert!(!run_without("parking", command()).success());
}

/// `scripts/test` installs it.
fn static_runtime() -> Option<PathBuf> {
    Some(cache().join("cuda-headers-13050/lib/libcudart_static.a")).filter(|it| it.exists())
}

fn stripped_static_cuda_runtime_is_kept(driver: &Driver) {
    let runtime = static_runtime().unwrap();
    let expected = "the program's handler\nruntime 1, kernels 1\n";
    for level in ["-O0", "-O2"] {
        let options =
            [level, "-s", runtime.to_str().unwrap(), "-lstdc++", "-pthread", "-ldl", "-lrt"];
        let program = [compile("cc", "protection/runtime.c", &format!("runtime{level}"), &options)];
        assert_cured(driver, &program, expected);
        assert_needs("cuda-runtime", driver, &program, expected);
    }
}

fn drivers_thread_locals_are_kept(driver: &Driver) {
    assert_needs("thread-locals", driver, &case("launches_late"), "ended\n");
}

fn drivers_profile_is_printed(driver: &Driver) {
    let command = |way: Way| {
        let mut command = way.command(driver, &[scenarios(driver), "reads_in_early_handler"]);
        command.env("POCL_TRACING", "cq");
        command
    };
    let has_profile =
        |finished: Finished| finished.success() && finished.stdout.contains("add_one");
    for way in [Way::Alone, Way::Run, Way::Inside] {
        assert!(has_profile(run(&mut command(way), LIMIT)), "{way:?}");
    }
    assert!(!has_profile(run_without("ending", command(Way::Run))));
}

/// LLVM's handlers are the program's too, so they run. The driver needs them not to, until its end.
fn shared_llvm_ends_last(driver: &Driver) {
    let needs = run(Command::new("ldd").arg(driver.icd().unwrap()), LIMIT).stdout;
    let llvm = needs.split_whitespace().find(|word| word.starts_with("libLLVM")).unwrap();
    let program =
        compile("cc", "protection/shares_llvm.c", "shares_llvm", &["-l:libOpenCL.so.1", "-ldl"]);
    assert_cured(driver, &[&*program, llvm], "through LLVM\n");
}
