//! Hangs and crashes are explained, whether or not a driver has a part in them.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use testkit::{Driver, Scratch, Trial, run};

use crate::harness::{
    Checked, LIMIT, Way, check_with, compile, has_frame, lastcall, lastcall_path, on, status, tests,
};

/// Each of the programs hangs at once. The limit leaves a busy machine time to start it.
const TIMEOUT: [&str; 2] = ["--timeout", "3"];

pub fn trials() -> Vec<Trial> {
    let mut trials = on(
        &[Driver::named("standin")],
        &tests![
            hang_leads_with_the_thread_that_a_destructor_waits_for,
            deadlock_is_explained_without_ptrace,
            hang_leads_with_the_python_thread_that_is_no_daemon,
            crash_without_a_driver_call_has_its_stack,
            crash_while_python_ends_has_its_phase_and_thread,
            signal_is_a_crash_only_if_the_child_dies_of_it,
            thread_sanitizer_still_tells_of_a_crash,
            helper_that_aborts_on_purpose_is_no_finding,
            late_use_of_a_library_is_named_and_run_is_advised_only_where_it_cures,
            crash_that_the_exit_outruns_is_reported_and_kills_nothing,
            vulkan_program_that_ends_well_passes_with_a_note,
            drivers_function_is_found_in_the_driver,
            running_out_of_thunks_fails_the_check,
        ],
    );
    trials.extend(on(
        &[Driver::named("pocl")],
        &tests![
            hang_with_only_the_drivers_threads_is_named,
            callback_into_a_closed_plugin_is_named,
            released_context_does_not_live_on,
            queue_can_be_released_in_a_callback,
            thread_sanitizer_sees_no_race_in_the_probe,
        ],
    ));
    trials
}

fn troubles() -> String {
    compile("c++", "troubles.cpp", "troubles", &["-std=c++17", "-pthread", "-ldl"])
}

fn check(driver: &Driver, options: &[&str], case: &str) -> Checked {
    check_with(lastcall(driver), options, &[&*troubles(), case])
}

fn groups(checked: &Checked) -> &[Value] {
    checked.only("hang")["hang"]["groups"].as_array().unwrap()
}

fn is_in(group: &Value, function: &str) -> bool {
    has_frame(&json!({ "stacks": [group["stack"]] }), "stuck", function)
}

fn hang_leads_with_the_thread_that_a_destructor_waits_for(driver: &Driver) {
    let checked = check(driver, &TIMEOUT, "joins_in_a_destructor");
    checked.assert_opens_with(&["in the destructor of pool", "holds up the exit"]);
    let [worker, main, idle, deaf] = groups(&checked) else { panic!("{checked}") };
    assert!(is_in(worker, "forgotten_worker") && is_in(main, "Pool::~Pool"), "{checked}");
    assert_eq!(main["waits_for"], json!({ "thread": worker["threads"][0]["id"], "by": "join" }));
    assert_eq!(idle["threads"].as_array().unwrap().len(), 3, "{checked}");
    assert!(
        deaf["stack"].is_null() && checked.finished.stderr.contains("gave no answer"),
        "{checked}"
    );
}

/// The filter is what Docker's used to be: it refuses `ptrace`, and reading another process's memory.
fn deadlock_is_explained_without_ptrace(driver: &Driver) {
    let mut command = lastcall(driver);
    let statement = |code: u32, k: u32| libc::sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let mut filter = vec![statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0)];
    for call in [libc::SYS_ptrace, libc::SYS_process_vm_readv] {
        filter.push(libc::sock_filter {
            jf: 1,
            ..statement(libc::BPF_JMP | libc::BPF_JEQ, call as u32)
        });
        filter.push(statement(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32));
    }
    filter.push(statement(libc::BPF_RET, libc::SECCOMP_RET_ALLOW));
    // SAFETY: the calls allocate nothing, and the filter outlives them.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(&mut command, move || {
            let program =
                libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            match libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            }
        })
    };
    let checked =
        check_with(command, &TIMEOUT, &["sh", "-c", "\"$0\" deadlocks_in_main; true", &troubles()]);
    checked.assert_opens_with(&["in `main`", "at wants_the_mutex (", "waits for a mutex"]);
    let [worker, main] = groups(&checked) else { panic!("{checked}") };
    assert_eq!(worker["waits_for"], json!({ "thread": main["threads"][0]["id"], "by": "mutex" }));
    assert!(checked.finished.stderr.contains("this is a deadlock"), "{checked}");
}

fn hang_leads_with_the_python_thread_that_is_no_daemon(driver: &Driver) {
    let script = "import queue, threading
def busy_daemon():
    while True: pass
def worker(): queue.Queue().get()
threading.Thread(target=busy_daemon, daemon=True).start()
threading.Thread(target=worker).start()";
    let checked = check_with(lastcall(driver), &TIMEOUT, &["python3", "-c", script]);
    assert_eq!(checked.only("hang")["hang"]["place"], "python-threads", "{checked}");
    let python = |group: &Value| group["stack"]["python_frames"].to_string();
    let [worker, main, daemon] = groups(&checked) else { panic!("{checked}") };
    assert!(
        python(worker).contains("\"worker\"") && python(main).contains("_shutdown"),
        "{checked}"
    );
    assert!(!daemon["stack"].is_null(), "{checked}");
    assert!(checked.finished.stderr.contains("at worker (<string>:4)"), "{checked}");
}

fn hang_with_only_the_drivers_threads_is_named(driver: &Driver) {
    let checked = check(driver, &["--timeout", "5"], "leaves_the_drivers_threads");
    checked.assert_opens_with(&["with only the driver's threads left", "of the OpenCL driver"]);
}

fn crash_without_a_driver_call_has_its_stack(driver: &Driver) {
    let checked = check(driver, &[], "crashes_in_a_destructor");
    checked.assert_opens_with(&[
        "at fault (",
        "in the destructor of cache (",
        "on the main thread",
    ]);
    assert!(has_frame(check(driver, &[], "calls_null").only("crash"), "crashed", "calls_null"));
    check(driver, &[], "overflows_its_stack")
        .assert_opens_with(&["killed by SIGABRT", "at overflows_its_stack"]);
}

fn crash_while_python_ends_has_its_phase_and_thread(driver: &Driver) {
    let script = "import os
class Last:
    def __del__(self, abort=os.abort): abort()
last = Last()";
    let checked = check_with(lastcall(driver), &[], &["python3", "-c", script]);
    checked.assert_opens_with(&[
        "SIGABRT while Python was ending",
        "__del__ (<string>:3)",
        "on the main thread",
    ]);
}

fn signal_is_a_crash_only_if_the_child_dies_of_it(driver: &Driver) {
    let in_child = |case| {
        check_with(lastcall(driver), &[], &["sh", "-c", "\"$0\" $1; true", &troubles(), case])
    };
    for case in ["recovers_and_skips_exit", "recovers_and_is_killed"] {
        in_child(case).assert_clean();
    }
    for case in ["skips_exit_in_the_handler", "raises_again_in_the_handler"] {
        in_child(case).assert_opens_with(&["killed by SIGSEGV", "at fault ("]);
    }
}

fn thread_sanitizer_still_tells_of_a_crash(driver: &Driver) {
    let options = ["-std=c++17", "-fsanitize=thread", "-ldl"];
    let program = compile("c++", "troubles.cpp", "troubles-tsan", &options);
    let checked = check_with(lastcall(driver), &[], &[&*program, "crashes_in_a_destructor"]);
    assert!(checked.finished.stderr.contains("SUMMARY: ThreadSanitizer: SEGV"), "{checked}");
}

/// As a death test's child does.
fn helper_that_aborts_on_purpose_is_no_finding(driver: &Driver) {
    let program = ["sh", "-c", "\"$0\" calls_null; true", &troubles()];
    check_with(lastcall(driver), &["--allow-no-gpu"], &program).assert_clean();
}

fn with_small_vulkan(case: &str) -> [String; 4] {
    let driver = compile("c++", "small_vulkan.cpp", "libsmall_vulkan.so", &["-shared", "-fPIC"]);
    let part = compile("c++", "small_vulkan.cpp", "libsmall_part.so", &["-shared", "-fPIC"]);
    [troubles(), case.into(), driver, part]
}

fn late_use_of_a_library_is_named_and_run_is_advised_only_where_it_cures(driver: &Driver) {
    let library = "libsmall_vulkan.so (Vulkan)";
    for (case, opening, is_cured) in [
        ("uses_the_driver_late", ["the destructor of session used", library], true),
        ("aborts_on_a_late_error", ["the destructor of session failed after", library], true),
        (
            "calls_code_that_the_driver_has_unloaded",
            ["session used libsmall_part.so", "(Vulkan)"],
            true,
        ),
        ("leaves_a_worker_in_the_driver", ["compiling_worker (", library], true),
        ("has_a_late_bug_of_its_own", ["at fault (", "in the destructor of session"], false),
    ] {
        let program = with_small_vulkan(case);
        assert!(!Way::Alone.run(driver, &program).success(), "{case}");
        assert_eq!(Way::Run.run(driver, &program).success(), is_cured, "{case}");
        let checked = check_with(lastcall(driver), &[], &program);
        checked.assert_opens_with(&opening);
        let crash = checked.only("crash");
        assert_eq!(crash["cure"].as_str().unwrap().contains("lastcall run"), is_cured, "{checked}");
        assert_eq!(crash["ended_libraries"][0]["part_of"] == "Vulkan", is_cured, "{checked}");
    }
}

fn crash_that_the_exit_outruns_is_reported_and_kills_nothing(driver: &Driver) {
    let program = with_small_vulkan("has_a_worker_crash_at_the_last_moment");
    let checked = check_with(lastcall(driver), &[], &program);
    assert!(has_frame(checked.only("thread-at-exit"), "crashed", "destroy"), "{checked}");
    assert_eq!(checked.json["status"]["code"], 0, "{checked}");
}

fn vulkan_program_that_ends_well_passes_with_a_note(driver: &Driver) {
    let checked = check_with(lastcall(driver), &[], &with_small_vulkan("uses_the_driver_in_time"));
    checked.assert_clean();
    assert!(checked.finished.stderr.contains("checked only for a crash or a hang"), "{checked}");
}

fn drivers_function_is_found_in_the_driver(driver: &Driver) {
    let alone = Way::Alone.run(driver, &[&*troubles(), "prints_where_the_driver_is"]);
    assert!(alone.stdout.ends_with("libcuda.so.1 cuInit 1\n"), "{alone}");
    assert_eq!(check(driver, &[], "prints_where_the_driver_is").finished.stdout, alone.stdout);
}

/// Each copy of a library that exports the whole of CUDA takes some six hundred.
fn running_out_of_thunks_fails_the_check(driver: &Driver) {
    let scratch = Scratch::new();
    let names = include_str!("../../src/probe/api/cuda/widths.txt").lines();
    let define =
        |line: &str| format!("int {}() {{ return 0; }}\n", line.split(' ').next().unwrap());
    fs::write(scratch.path().join("all.c"), names.map(define).collect::<String>()).unwrap();
    let script = "cc -shared -fPIC all.c -o 0.so && for copy in 1 2 3 4 5 6 7; do cp 0.so $copy.so; done &&
        \"$0\" check -- python3 -c 'import ctypes; print(sum(ctypes.CDLL(f\"./{n}.so\").cuInit(0) for n in range(8)))'";
    let mut command = Command::new("sh");
    command.envs(driver.env_without_door()).current_dir(scratch.path());
    let finished = run(command.args(["-c", script]).arg(lastcall_path()), LIMIT);
    assert_eq!((status(&finished), &*finished.stdout), (Some(2), "0\n"), "{finished}");
    assert!(finished.stderr.contains("more than 4096 driver functions"), "{finished}");
}

fn lifetimes() -> String {
    compile(
        "c++",
        "lifetimes.cpp",
        "lifetimes",
        &["-rdynamic", "-l:libOpenCL.so.1", "-pthread", "-ldl"],
    )
}

fn callback_into_a_closed_plugin_is_named(driver: &Driver) {
    let options = ["-shared", "-fPIC", "-DLIBRARY", "-l:libOpenCL.so.1"];
    let plugin = compile("c++", "lifetimes.cpp", "liblifetimes.so", &options);
    let check = |case| check_with(lastcall(driver), &[], &[&*lifetimes(), case, &plugin]);
    check("closes_the_plugin_in_time").assert_clean();
    let checked = check("closes_the_plugin_early");
    checked.assert_opens_with(&[
        "callback-after-unload: dlclose",
        "at main (",
        "was then killed by SIGSEGV",
    ]);
    assert!(
        has_frame(checked.findings("callback-after-unload")[0], "made", "set_callback"),
        "{checked}"
    );
}

fn released_context_does_not_live_on(driver: &Driver) {
    let program = [&*lifetimes(), "releases_all_with_work_in_flight"];
    let checked = check_with(lastcall(driver), &[], &program);
    assert_eq!(checked.finished.stdout, "the context is gone\n", "{checked}");
    checked.assert_clean();
}

fn queue_can_be_released_in_a_callback(driver: &Driver) {
    check_with(lastcall(driver), &[], &[&*lifetimes(), "releases_the_queue_in_a_callback"])
        .assert_clean();
}

fn thread_sanitizer_sees_no_race_in_the_probe(driver: &Driver) {
    let options = ["-fsanitize=thread", "-l:libOpenCL.so.1", "-ldl"];
    let program = compile("c++", "lifetimes.cpp", "lifetimes-tsan", &options);
    check_with(lastcall(driver), &[], &[&*program, "allocates_on_two_threads"]).assert_clean();
}
