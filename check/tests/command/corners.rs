//! The rarer objects and faults, each with a sound look-alike, and the shell's corners.

use std::process::Command;
use std::sync::OnceLock;

use testkit::{Driver, Trial, run};

use crate::harm::{small_cuda, use_small_cuda};
use crate::harness::{
    Checked, LIMIT, Way, assert_prints, check, check_with, compile, lastcall, lastcall_path, on,
    scenarios, tests,
};

pub fn trials() -> Vec<Trial> {
    let mut trials = on(
        &[Driver::named("standin")],
        &tests![
            ipc_mapping_can_leak,
            compiling_thread_is_named_and_cured,
            daemon_threads_abort_is_explained_and_cured,
            closed_pipe_is_no_crash,
            ctrl_c_interrupts_only_if_the_program_ends_by_it,
            report_starts_on_a_line_of_its_own,
        ],
    );
    trials.extend(on(
        &["standin", "cuda"].map(Driver::named),
        &tests![
            graphs_virtual_memory_and_textures_can_leak,
            call_in_a_host_node_is_found,
            thread_that_ends_late_is_the_cause_of_its_leaks,
        ],
    ));
    let with_svm = ["pocl", "intel2026", "nvidia-opencl"].map(Driver::named);
    let with_svm =
        Vec::from_iter(Driver::selected().into_iter().filter(|it| with_svm.contains(it)));
    trials
        .extend(on(&with_svm, &tests![shared_allocation_can_leak, release_while_mapped_is_found]));
    trials.extend(on(
        &["standin", "pocl"].map(Driver::named),
        &tests![exit_inside_a_call_is_found, failed_call_is_found_on_request],
    ));
    trials
}

fn check_cuda(driver: &Driver, case: &str) -> Checked {
    check_cuda_with(driver, &[], case)
}

fn check_cuda_with(driver: &Driver, options: &[&str], case: &str) -> Checked {
    static BUILT: OnceLock<String> = OnceLock::new();
    let program = BUILT
        .get_or_init(|| compile("cc", "more_objects.c", "more_objects", &["-pthread", "-ldl"]));
    let mut command = lastcall(driver);
    use_small_cuda(driver, &mut command);
    check_with(command, options, &[program.as_str(), case])
}

fn check_opencl(driver: &Driver, case: &str) -> Checked {
    static BUILT: OnceLock<String> = OnceLock::new();
    let options = ["-std=c++17", "-static-libstdc++", "-l:libOpenCL.so.1"];
    let program =
        BUILT.get_or_init(|| compile("c++", "shared_memory.cpp", "shared_memory", &options));
    check_with(lastcall(driver), &[], &[program.as_str(), case])
}

fn graphs_virtual_memory_and_textures_can_leak(driver: &Driver) {
    check_cuda(driver, "releases_all").assert_clean();
    let checked = check_cuda(driver, "leaks_all");
    let kinds =
        Vec::from_iter(checked.findings("leak").iter().map(|it| it["object"]["kind"].clone()));
    let expected = ["physical allocation", "graph", "executable graph", "address range", "texture"];
    assert_eq!(kinds, expected, "{checked}");
}

fn ipc_mapping_can_leak(driver: &Driver) {
    check_cuda(driver, "closes_mapping").assert_clean();
    assert_eq!(check_cuda(driver, "leaks_mapping").only("leak")["object"]["kind"], "IPC mapping");
}

fn call_in_a_host_node_is_found(driver: &Driver) {
    check_cuda(driver, "hands_call_out_of_host_node").assert_clean();
    check_cuda(driver, "calls_in_host_node").assert_found("call-in-callback", "query");
}

fn thread_that_ends_late_is_the_cause_of_its_leaks(driver: &Driver) {
    check_cuda(driver, "ends_thread_in_time").assert_clean();
    let late = check_cuda(driver, "ends_thread_late");
    late.assert_opens_with(&["thread-at-exit: ", "at destroy_handle ("]);
    assert_eq!(late.findings("leak")[0]["caused_by"], 0, "{late}");
    check_cuda_with(driver, &["--allow", "leak"], "ends_thread_late").assert_clean();
}

fn shared_allocation_can_leak(driver: &Driver) {
    check_opencl(driver, "frees_shared").assert_clean();
    assert_eq!(check_opencl(driver, "leaks_shared").only("leak")["object"]["bytes"], 4096);
}

fn release_while_mapped_is_found(driver: &Driver) {
    check_opencl(driver, "unmaps").assert_clean();
    check_opencl(driver, "stays_mapped")
        .assert_opens_with(&["while it was still mapped", "at release ("]);
}

fn compiling_thread_is_named_and_cured(driver: &Driver) {
    let options = ["-shared", "-fPIC", "-DLIBRARY", "-Wl,-soname,libnvrtc-0123abcd.so"];
    let nvrtc = compile("cc", "compiles.c", "libnvrtc-0123abcd.so", &options);
    let options = [&nvrtc, small_cuda(), "-Wl,-rpath,$ORIGIN", "-pthread", "-ldl"];
    let program = [compile("cc", "compiles.c", "compiles", &options)];
    let adjusted = |mut command| {
        use_small_cuda(driver, &mut command);
        command
    };
    assert!(!run(&mut adjusted(Way::Alone.command(driver, &program)), LIMIT).success());
    for way in Way::PROTECTED {
        assert_prints(&mut adjusted(way.command(driver, &program)), "");
    }
    let opening = ["was inside nvrtcCompileProgram", "at build (", "was then killed"];
    check_with(adjusted(lastcall(driver)), &[], &program).assert_opens_with(&opening);
    let mut joins = adjusted(lastcall(driver));
    joins.env("IS_QUICK", "1");
    check_with(joins, &[], &program).assert_clean();
}

fn exit_inside_a_call_is_found(driver: &Driver) {
    let options = ["--allow", "leak", "--timeout", "60"];
    check(driver, &options, "exits_from_signal_during_wait")
        .assert_found("in-flight-at-exit", "finish(");
}

fn failed_call_is_found_on_request(driver: &Driver) {
    check(driver, &[], "makes_a_bad_call").assert_clean();
    check(driver, &["--failed-calls"], "clean").assert_clean();
    let checked = check(driver, &["--failed-calls"], "makes_a_bad_call");
    let code = &checked.only("failed-call")["code"];
    assert_eq!(checked.finished.stdout, format!("error {code}\n"));
}

fn daemon_threads_abort_is_explained_and_cured(driver: &Driver) {
    let script = "import ctypes, os, sys, threading
cuda = ctypes.CDLL('libcuda.so.1')
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
read, write = os.pipe()
def work(): cuda.cuMemFree_v2(None), ctypes.PyDLL(sys.argv[1]).wait_in_library(write)
threading.Thread(target=work, daemon=True).start()
os.read(read, 1)";
    let library = compile("c++", "unwinds.cpp", "libunwinds.so", &["-shared", "-fPIC"]);
    let program = ["python3", "-c", script, &library];
    assert_prints(&mut Way::Run.command(driver, &program), "");
    // The newest releases of Python park the thread themselves.
    if !Way::Alone.run(driver, &program).success() {
        let checked = check_with(lastcall(driver), &[], &program);
        checked.assert_opens_with(&["as Python ended a daemon thread", "at work (<string>:5)"]);
        assert!(checked.finished.stderr.contains("`lastcall.protect()`"), "{checked}");
    }
}

fn closed_pipe_is_no_crash(driver: &Driver) {
    let script = "\"$0\" check -- sh -c '\"$0\" clean; exec yes' \"$1\" | head -n 2";
    let mut command = Command::new("sh");
    command.envs(driver.env_without_door()).args(["-c", script]);
    let finished = run(command.arg(lastcall_path()).arg(scenarios(driver)), LIMIT);
    assert!(
        finished.stderr.contains("no findings") && finished.stderr.contains("SIGPIPE"),
        "{finished}"
    );
}

fn ctrl_c_interrupts_only_if_the_program_ends_by_it(_: &Driver) {
    let typist = "import os, pty, signal, sys
child, terminal = pty.fork()
if child == 0:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A background job inherits it ignored.
    os.execv(sys.argv[1], [sys.argv[1], 'check', '--', sys.executable, '-c', sys.argv[2]])
seen = b''
for turn in range(1, int(sys.argv[3]) + 1):
    while seen.count(b'ready') < turn:
        seen += os.read(terminal, 4096)
    os.write(terminal, b'\\x03')
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))";
    let handles = "import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
for _ in range(2):
    print('ready', flush=True)
    signal.sigwait([signal.SIGINT])";
    let dies = "import time; print('ready', flush=True); time.sleep(100)";
    for (program, presses, status) in [(handles, "2", "3\n"), (dies, "1", "130\n")] {
        let mut command = Command::new("python3");
        let finished =
            run(command.args(["-c", typist]).arg(lastcall_path()).args([program, presses]), LIMIT);
        assert_eq!(finished.stdout, status, "{finished}");
    }
}

fn report_starts_on_a_line_of_its_own(driver: &Driver) {
    let checked = check_with(lastcall(driver), &[], &["sh", "-c", "printf unended >&2"]);
    assert!(checked.finished.stderr.starts_with("unended\nlastcall: "), "{checked}");
}
