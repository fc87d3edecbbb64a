//! What a team's CI needs: statuses, leaks that matter, known findings, and files for other tools.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use testkit::{Driver, Scratch, Trial, run};

use crate::harness::{
    LIMIT, check, check_with, copy, lastcall, lastcall_path, line_of, on, only_if, scenarios,
    source, status, tests, works,
};

pub fn trials() -> Vec<Trial> {
    let with_ctest =
        on(&[Driver::named("standin")], &tests![ctest_counts_the_defects_of_each_test]);
    let mut trials = on(
        &[Driver::named("standin")],
        &tests![
            leaks_are_kept_lost_or_piled_up,
            few_covers_all_but_a_pile,
            failure_is_passed_on_or_warned_of,
            written_suppressions_cover_todays_findings_and_no_more,
            busy_thread_is_suppressed_whichever_call_it_is_in,
            suppressions_file_is_never_lost,
            unused_suppression_is_named,
            log_takes_the_report,
            junit_is_xml_with_a_failure_for_each_finding,
            sarif_points_at_the_users_line,
            own_sources_have_the_headline_and_the_location,
            largest_leak_comes_first_in_few_lines,
            suppressions_of_the_first_release_still_match,
        ],
    );
    trials.extend(only_if(works(&["ctest", "--version"]), with_ctest));
    trials
}

fn file(scratch: &Scratch, name: &str) -> String {
    scratch.path().join(name).display().to_string()
}

fn leaks_are_kept_lost_or_piled_up(driver: &Driver) {
    let checked = check(driver, &[], "leaks_in_three_ways");
    let leaks = checked.findings("leak");
    let mut found =
        Vec::from_iter(leaks.iter().map(|it| format!("{} {}", it["count"], it["leak"])));
    found.sort();
    assert_eq!(found, ["1 \"lost\"", "10 \"piled-up\"", "9 \"kept\""], "{checked}");
    checked.assert_opens_with(&["10 CUDA memory objects", "piled-up]"]);
    let summary = "\n  cuda: 10 piled-up, 1 lost, 9 kept; 1.2 KiB\n";
    assert!(checked.finished.stderr.contains(summary), "{checked}");
}

fn few_covers_all_but_a_pile(driver: &Driver) {
    let scratch = Scratch::new();
    let known = file(&scratch, "known");
    fs::write(&known, "leak few library:cuda").unwrap();
    assert_eq!(
        check(driver, &["--suppressions", &known], "leaks_in_three_ways").only("leak")["count"],
        10
    );
}

fn failure_is_passed_on_or_warned_of(driver: &Driver) {
    let checked = check(driver, &[], "fails");
    assert_eq!(checked.json["status"], json!({ "code": 7, "signal": null }));
    assert!(checked.finished.stderr.lines().last().unwrap().contains("--keep-status"), "{checked}");
    for (scenario, expected) in
        [("fails", 7), ("crashes", 139), ("leaks_one_buffer", 1), ("clean", 0)]
    {
        let checked = check(driver, &["--keep-status"], scenario);
        assert_eq!(status(&checked.finished), Some(expected), "{checked}");
        assert!(!checked.finished.stderr.contains("--keep-status"), "{checked}");
    }
}

fn written_suppressions_cover_todays_findings_and_no_more(driver: &Driver) {
    let scratch = Scratch::new();
    let known = file(&scratch, "known");
    let program = file(&scratch, "a #b*\n");
    copy(scenarios(driver), program.as_ref());
    let check = |option, scenarios: &str| {
        let script = format!("for scenario in {scenarios}; do \"$0\" $scenario; done; true");
        check_with(lastcall(driver), &[option, &known], &["sh", "-c", &script, &program])
    };
    let today = "leaks_in_a_loop releases_twice crashes";
    assert_eq!(check("--write-suppressions", today).rules().len(), 3);
    check("--suppressions", today).assert_clean();
    check("--suppressions", &format!("{today} leaks_one_buffer")).only("leak");
    check("--suppressions", &format!("{today} leaks_in_a_loop")).only("leak");
}

fn busy_thread_is_suppressed_whichever_call_it_is_in(driver: &Driver) {
    let scratch = Scratch::new();
    let known = file(&scratch, "known");
    let check = |option: &str| {
        let options =
            [option, &known, "--allow=leak", "--allow=crash", "--allow=in-flight-at-exit"];
        check(driver, &options, "exits_with_busy_workers")
    };
    let checked = check("--write-suppressions");
    let lines = fs::read_to_string(&known).unwrap();
    assert_eq!(lines.matches("thread-at-exit stack:").count(), 1, "{lines}{checked}");
    let checked = check("--suppressions");
    assert!(checked.findings("thread-at-exit").is_empty(), "{checked}");
}

fn suppressions_file_is_never_lost(driver: &Driver) {
    let scratch = Scratch::new();
    let known = file(&scratch, "known");
    fs::write(&known, "leak library:x").unwrap();
    for rest in [&["--suppressions", &known, "--", "true"][..], &["--", "/missing"]] {
        let finished =
            run(lastcall(driver).args(["check", "--write-suppressions", &known]).args(rest), LIMIT);
        assert_eq!(status(&finished), Some(2), "{finished}");
        assert_eq!(fs::read_to_string(&known).unwrap(), "leak library:x");
    }
}

fn unused_suppression_is_named(driver: &Driver) {
    let scratch = Scratch::new();
    let known = file(&scratch, "known");
    fs::write(&known, "leak library:cuda\n\nleak function:mended\nleak function:allocate").unwrap();
    let checked =
        check(driver, &["--suppressions", &known, "--framework", "PyTorch"], "leaks_one_buffer");
    checked.assert_clean();
    let line = format!("{known}:3: leak function:mended");
    assert_eq!(checked.json["unused_suppressions"], json!([line]));
    assert!(checked.finished.stderr.contains(&line), "{checked}");
}

fn log_takes_the_report(driver: &Driver) {
    let scratch = Scratch::new();
    let log = file(&scratch, "log");
    let checked = check(driver, &["--log", &log], "leaks_one_buffer");
    assert_eq!((status(&checked.finished), &*checked.finished.stderr), (Some(1), ""));
    assert!(fs::read_to_string(log).unwrap().starts_with("lastcall: leak: "));
}

fn junit_is_xml_with_a_failure_for_each_finding(driver: &Driver) {
    let scratch = Scratch::new();
    let xml = file(&scratch, "junit.xml");
    let program = file(&scratch, "<a b=\"&\">\u{1}\u{ffff}");
    copy(scenarios(driver), program.as_ref());
    let read = "import sys, xml.etree.ElementTree as tree
suite = tree.parse(sys.argv[1]).find('testsuite')
assert len({(case.get('classname'), case.get('name')) for case in suite}) == len(suite)
print(suite.get('failures'), suite.get('errors'), len(suite) == int(suite.get('tests')), end='')
for failure in suite.iter('failure'): print('', failure.get('type'), '<a b=\"&\">' in failure.text, end='')";
    for (words, expected) in [
        (&[&program, "releases_twice"][..], "1 0 True double-release True"),
        (&[&program, "leaks_from_two_lines"], "2 0 True leak True leak True"),
        (&[&program, "clean"], "0 0 True"),
        (&["true"], "0 1 True"),
    ] {
        check_with(lastcall(driver), &["--junit", &xml], words);
        let parsed = run(Command::new("python3").args(["-c", read, &xml]), LIMIT);
        assert_eq!(parsed.stdout, expected, "{parsed}");
    }
}

fn sarif_points_at_the_users_line(driver: &Driver) {
    let scratch = Scratch::new();
    let sarif = file(&scratch, "findings.sarif");
    let folder = source("cuda.h");
    let mut command = lastcall(driver);
    command.current_dir(folder.ancestors().nth(2).unwrap());
    check_with(command, &["--sarif", &sarif], &[scenarios(driver), "releases_twice"]);
    let document: Value = serde_json::from_slice(&fs::read(sarif).unwrap()).unwrap();
    let result = &document["runs"][0]["results"][0];
    assert_eq!(
        (&document["version"], &result["ruleId"]),
        (&json!("2.1.0"), &json!("double-release"))
    );
    let line = line_of("cuda.h", "return cuMemFree_v2");
    let place = &result["locations"][0]["physicalLocation"];
    assert_eq!(place["artifactLocation"]["uri"], "programs/cuda.h");
    let length = fs::read_to_string(folder).unwrap().lines().nth(line - 1).unwrap().len();
    let region =
        json!({ "startLine": line, "startColumn": 1, "endLine": line, "endColumn": length + 1 });
    assert_eq!(place["region"], region);
    // GitHub's code scanning requires these too.
    let rule = &document["runs"][0]["tool"]["driver"]["rules"][0];
    assert!(
        ["shortDescription", "fullDescription", "help"]
            .iter()
            .all(|it| rule[it]["text"].is_string())
    );
    assert!(document["$schema"].is_string());
    assert_eq!(result["relatedLocations"].as_array().unwrap().len(), 2);
}

/// `cuda.h` stands for a vendored wrapper, such as `opencl.hpp`.
fn own_sources_have_the_headline_and_the_location(driver: &Driver) {
    let scratch = Scratch::new();
    let sarif = file(&scratch, "findings.sarif");
    let own = source("scenarios.cpp").display().to_string();
    check(driver, &[], "leaks_one_buffer").assert_opens_with(&["\n  at allocate ("]);
    let checked = check(driver, &["--own", &own, "--sarif", &sarif], "leaks_one_buffer");
    checked.assert_opens_with(&["\n  at leaks_one_buffer ("]);
    let document: Value = serde_json::from_slice(&fs::read(sarif).unwrap()).unwrap();
    let place = &document["runs"][0]["results"][0]["locations"][0]["physicalLocation"];
    assert!(
        place["artifactLocation"]["uri"].as_str().unwrap().ends_with("scenarios.cpp"),
        "{place}"
    );
}

fn largest_leak_comes_first_in_few_lines(driver: &Driver) {
    let script = "import ctypes
cuda, handle = ctypes.CDLL('libcuda.so.1'), ctypes.c_void_p()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0), cuda.cuCtxSetCurrent(handle)
def allocate(size, depth=30):
    return allocate(size, depth - 1) if depth else cuda.cuMemAlloc_v2(ctypes.byref(handle), ctypes.c_size_t(size))
for _ in range(10): allocate(256)
allocate(3 << 19)";
    let checked = check_with(lastcall(driver), &[], &["python3", "-c", script]);
    let blocks = Vec::from_iter(checked.finished.stderr.trim().split("\n\n"));
    assert!(blocks[0].contains("(1.5 MiB)") && blocks[1].contains("(2.5 KiB)"), "{checked}");
    assert!(blocks.iter().all(|block| block.lines().count() <= 11), "{checked}");
}

/// A file's version is left out of a written line now, and was part of it then.
fn suppressions_of_the_first_release_still_match(driver: &Driver) {
    let scratch = Scratch::new();
    let known = file(&scratch, "known");
    let check = |option, name| {
        let program = file(&scratch, name);
        copy(scenarios(driver), program.as_ref());
        check_with(lastcall(driver), &[option, &known], &[&*program, "leaks_one_buffer"])
    };
    let old = "app.cpython-311-x86_64-linux-gnu.so";
    let frames =
        ["allocate", "leaks_one_buffer", "main"].map(|function| format!(" < {old}:{function}"));
    fs::write(&known, format!("leak max:1 stack:cuMemAlloc{}", frames.concat())).unwrap();
    check("--suppressions", old).assert_clean();
    check("--write-suppressions", old).only("leak");
    check("--suppressions", "app.cpython-313-x86_64-linux-gnu.so").assert_clean();
}

fn ctest_counts_the_defects_of_each_test(driver: &Driver) {
    let scratch = Scratch::new();
    let project = "cmake_minimum_required(VERSION 3.20)
        project(trial NONE)
        include(CTest)
        add_test(NAME no_gpu COMMAND true)
        foreach(name clean leaks_from_two_lines releases_twice fails)
            add_test(NAME ${name} COMMAND ${PROGRAM} ${name})
        endforeach()
        set_tests_properties(fails PROPERTIES WILL_FAIL ON)";
    fs::write(scratch.path().join("CMakeLists.txt"), project).unwrap();
    for (options, leaks) in [("", true), ("check --allow leak", false)] {
        let script = "cmake . -DMEMORYCHECK_TYPE=CudaSanitizer -DMEMORYCHECK_COMMAND=\"$0\" -DPROGRAM=\"$1\" \\
            -DMEMORYCHECK_COMMAND_OPTIONS=\"$2\" && ctest -T memcheck";
        let mut command = Command::new("sh");
        command.envs(driver.env_without_door()).env("DOOR_ALLOW", "context-loss");
        command.current_dir(scratch.path()).args(["-c", script]);
        let finished = run(command.arg(lastcall_path()).args([scenarios(driver), options]), LIMIT);
        let has = |texts: [&str; 2]| {
            finished.stdout.lines().any(|line| texts.iter().all(|it| line.contains(it)))
        };
        assert!(finished.success() && has(["Double-release", " - 1"]), "{finished}");
        assert!(has(["releases_twice", "Defects: 1"]) && !has(["clean", "Defects"]), "{finished}");
        assert_eq!(has(["leaks_from_two_lines", "Defects: 2"]), leaks, "{finished}");
    }
}
