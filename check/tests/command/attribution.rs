//! A finding names the user's own call, line, test and process.

use std::fs;
use std::process::Command;

use testkit::{Driver, Scratch, Trial, fixtures, run};

use crate::harness::{
    Checked, LIMIT, c_library, check, check_with, compile, copy, frames, lastcall, line_of, on,
    scenarios, source, tests,
};

pub fn trials() -> Vec<Trial> {
    on(
        &[Driver::named("standin")],
        &tests![
            late_destructor_is_named_with_its_call_and_its_crash,
            depth_limits_and_unfolds_the_stacks,
            python_line_is_named,
            processes_and_ranks_are_named,
            separate_debug_file_is_read,
            protection_is_advised_only_where_it_helps,
        ],
    )
}

pub fn static_owner() -> String {
    let options = ["-std=c++17", "-c", "-g0", "-DLIBRARY"];
    let library = compile("c++", "static_owner.cpp", "static_owner.o", &options);
    let cuda = fixtures().join("standin/libcuda.so.1").display().to_string();
    compile("c++", "static_owner.cpp", "static_owner", &[&library, &cuda])
}

fn late_destructor_is_named_with_its_call_and_its_crash(driver: &Driver) {
    let checked = check_with(lastcall(driver), &[], &[static_owner()]);
    let line = line_of("static_owner.cpp", "> field;");
    checked.assert_opens_with(&[
        "late-call: cudaFree was called after",
        "in the destructor of field (",
        &format!("static_owner.cpp:{line})"),
        "the process was then killed by SIGABRT",
    ]);
    let findings = checked.json["findings"].as_array().unwrap();
    let [crash, late] = &findings[..] else { panic!("{checked}") };
    assert_eq!((&crash["caused_by"], &late["count"]), (&1.into(), &2.into()), "{checked}");
    assert_eq!(late["stacks"][0]["call"], "cuCtxGetCurrent");
    assert_eq!(late["stacks"][0]["written_call"], "cudaFree");
}

fn depth_limits_and_unfolds_the_stacks(driver: &Driver) {
    let program = [static_owner()];
    let report = |depth| {
        let options = ["--allow", "crash", "--depth", depth];
        check_with(lastcall(driver), &options, &program).finished.stderr
    };
    let short = report("2");
    assert_eq!(short.matches("      at thrust::deallocate (").count(), 2, "{short}");
    assert!(short.contains("and 40 more frames") && !short.contains("libc.so"), "{short}");
    let whole = report("0");
    for frame in ["at libcudart_static_0a1b", "at thrust::vector::~vector", "at exit"] {
        assert!(whole.contains(frame), "{whole}");
    }
}

fn python_line_is_named(driver: &Driver) {
    let checked = check_with(lastcall(driver), &[], &["python3".into(), source("leaks.py")]);
    let inner = line_of("leaks.py", "PrimaryCtxRetain");
    let outer = line_of("leaks.py", "sorted");
    checked.assert_opens_with(&["at größe_λ (", &format!("leaks.py:{inner})")]);
    let frames = checked.only("leak")["stacks"][0]["python_frames"].as_array().unwrap();
    let place = |it: &serde_json::Value| format!("{} {}", it["function"], it["line"]);
    let expected = [("größe_λ", inner), ("<lambda>", outer), ("<module>", outer)];
    let expected = expected.map(|(function, line)| format!("\"{function}\" {line}"));
    assert_eq!(Vec::from_iter(frames.iter().map(place)), expected);
}

fn processes_and_ranks_are_named(driver: &Driver) {
    let script = "for rank in 1 0; do PMI_RANK=$rank \"$0\" leaks_one_buffer 'a b'; done";
    let checked = check_with(lastcall(driver), &[], &["sh", "-c", script, scenarios(driver)]);
    checked.assert_opens_with(&["and 1 other, MPI rank 0, 1: "]);
    let processes = &checked.only("leak")["processes"];
    assert_eq!(processes[1]["rank"], 1);
    assert_eq!(
        processes[1]["arguments"],
        serde_json::json!([scenarios(driver), "leaks_one_buffer", "a b"])
    );
}

fn separate_debug_file_is_read(driver: &Driver) {
    let scratch = Scratch::new();
    let program = scratch.path().join("program");
    copy(scenarios(driver), &program);
    let script = "objcopy --only-keep-debug program program.debug
        objcopy --strip-all --add-gnu-debuglink=program.debug program";
    assert!(
        run(Command::new("sh").args(["-ec", script]).current_dir(scratch.path()), LIMIT).success()
    );
    let has_line = || {
        let checked =
            check_with(lastcall(driver), &[], &[program.as_os_str(), "leaks_one_buffer".as_ref()]);
        let mut frames = frames(checked.only("leak"), "made");
        frames.any(|it| it["function"] == "leaks_one_buffer()" && it["line"].is_u64())
    };
    assert!(has_line());
    // That of another build would give wrong lines.
    copy(c_library(), &scratch.path().join("program.debug"));
    assert!(!has_line());
    fs::remove_file(scratch.path().join("program.debug")).unwrap();
    assert!(!has_line());
}

fn protection_is_advised_only_where_it_helps(driver: &Driver) {
    let advises = |checked: Checked, rule| {
        let finding = *checked.findings(rule).first().unwrap_or_else(|| panic!("{checked}"));
        finding["cure"].as_str().unwrap().contains("lastcall run")
    };
    assert!(advises(check(driver, &[], "cleans_up_in_elf_destructor"), "late-call"));
    assert!(advises(check(driver, &[], "exits_with_work"), "in-flight-at-exit"));
    assert!(!advises(check(driver, &[], "crashes"), "crash"));
    assert!(!advises(check(driver, &[], "crashes_in_handler"), "crash"));
    assert!(!advises(check(driver, &[], "calls_after_fork"), "call-after-fork"));
}
