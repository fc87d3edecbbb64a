//! The options, the exit statuses, and the ways in which a program can reach its driver.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use testkit::{Driver, Finished, Scratch, Trial, run};

use crate::harness::{
    LIMIT, check, check_with, compile, copy, has_frame, lastcall, lastcall_path, on, only_if,
    protect_with, scenarios, status, tests, works,
};

pub fn trials() -> Vec<Trial> {
    let mut trials = on(
        &[Driver::named("standin")],
        &tests![
            bad_usage_names_its_cause,
            no_driver_call_is_status_three,
            failing_program_is_no_finding,
            program_keeps_its_streams,
            runs_give_progress_and_a_rate,
            allowed_rule_is_counted_but_not_reported,
            suppressions_go_by_rule_and_place,
            background_process_is_followed,
            child_with_another_environment_is_followed,
            child_that_cannot_be_checked_fails_the_check,
            commands_side_by_side_write_whole_json_files,
            timeout_ends_every_descendant,
            interrupt_still_gives_the_report,
            odd_names_stay_text,
            command_works_from_a_folder_with_spaces,
            probe_writes_no_report_of_the_library,
            thread_locals_keys_and_small_stacks_work_as_without_the_probe,
        ],
    );
    let with_mounts = on(&[Driver::named("standin")], &tests![full_disk_is_an_error]);
    trials.extend(only_if(works(&["unshare", "-rm", "true"]), with_mounts));
    let selected = Driver::selected();
    trials.extend(on(&selected, &tests![driver_found_at_run_time_is_watched]));
    let quick = ["standin", "pocl", "cuda"].map(Driver::named);
    trials.extend(on(&quick, &tests![memory_does_not_follow_calls]));
    trials
}

fn bad_usage_names_its_cause(driver: &Driver) {
    let cases: &[(&[&str], &str)] = &[
        (&[], "Usage"),
        (&["check"], "PROGRAM"),
        (&["check", "--allow", "leaks", "--", "true"], "the rules are crash, hang"),
        (&["check", "--runs", "0", "--", "true"], "--runs"),
        (&["check", "--timeout", "-1", "--", "true"], "seconds above zero"),
        (&["check", "--timeout", "2,5", "--", "true"], "such as 2.5"),
        (
            &["check", "--json", "/missing/out.json", "--", "true"],
            "cannot write \"/missing/out.json\"",
        ),
        (&["check", "--suppressions", "/missing", "--", "true"], "cannot read \"/missing\""),
        (&["check", "--own", "/missing", "--", "true"], "--own \"/missing\""),
        (&["check", "--", "/missing"], "cannot start \"/missing\""),
        (&["run", "--", "/missing"], "cannot start \"/missing\""),
    ];
    for (arguments, cause) in cases {
        let finished = run(lastcall(driver).args(*arguments), LIMIT);
        assert!(
            status(&finished) == Some(2) && finished.stderr.contains(cause),
            "{arguments:?}: {finished}"
        );
    }
}

fn no_driver_call_is_status_three(driver: &Driver) {
    let checked = check_with(lastcall(driver), &[], &["true"]);
    assert_eq!(status(&checked.finished), Some(3), "{checked}");
    assert_eq!((&checked.json["schema"], checked.rules()), (&1.into(), [].into()));
    check_with(lastcall(driver), &["--allow-no-gpu"], &["true"]).assert_clean();
}

fn failing_program_is_no_finding(driver: &Driver) {
    let checked = check(driver, &["--timeout", "100"], "fails");
    assert!(
        checked.finished.success() && checked.finished.stderr.contains("exited with status 7"),
        "{checked}"
    );
}

fn program_keeps_its_streams(driver: &Driver) {
    for subcommand in ["check", "run"] {
        let mut command = lastcall(driver);
        command.args([subcommand, "--", "sh", "-c", "cat; echo own >&2"]);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(b"\xff\0in").unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.stdout, b"\xff\0in");
        assert!(output.stderr.starts_with(b"own\n"));
    }
}

fn runs_give_progress_and_a_rate(driver: &Driver) {
    let scratch = Scratch::new();
    let every_other =
        "if rmdir \"$1\"/flag; then exec \"$0\" leaks_one_buffer; fi; mkdir \"$1\"/flag";
    let program = ["sh", "-c", every_other, scenarios(driver), scratch.path().to_str().unwrap()];
    let checked = check_with(lastcall(driver), &["--runs", "5"], &program);
    assert_eq!((&checked.only("leak")["runs"], &checked.json["runs"]), (&2.into(), &5.into()));
    for text in ["run 4 of 5: 1 finding;", "run 5 of 5: 0 findings;", "2 of 5 runs"] {
        assert!(checked.finished.stderr.contains(text), "{checked}");
    }
}

fn allowed_rule_is_counted_but_not_reported(driver: &Driver) {
    check(driver, &["--allow", "crash"], "leaks_one_buffer").only("leak");
    let checked = check(driver, &["--allow", "crash", "--allow", "leak"], "leaks_one_buffer");
    checked.assert_clean();
    assert_eq!(checked.json["suppressed"], 1);
}

fn suppressions_go_by_rule_and_place(driver: &Driver) {
    let scratch = Scratch::new();
    let file = scratch.path().join("suppressions");
    for (line, expected) in [
        ("leak function:leaks_one_buffer", 0),
        ("leak function:cuMemAlloc", 0),
        ("* library:cud*", 0),
        ("leak function:leaks_one", 1),
        ("leak library:libother.so", 1),
        ("late-call library:cuda", 1),
        ("leak", 2),
    ] {
        fs::write(&file, line).unwrap();
        let mut command = lastcall(driver);
        command.args(["check", "--suppressions"]).arg(&file).args([
            "--",
            scenarios(driver),
            "leaks_one_buffer",
        ]);
        let finished = run(&mut command, LIMIT);
        assert_eq!(status(&finished), Some(expected), "{line}: {finished}");
    }
}

fn background_process_is_followed(driver: &Driver) {
    // The child starts its work only once its parent, the program, has ended.
    let script = "(while kill -0 $$ 2>/dev/null; do :; done; exec \"$0\" leaks_one_buffer) &";
    check_with(lastcall(driver), &[], &["sh", "-c", script, scenarios(driver)]).only("leak");
}

fn child_with_another_environment_is_followed(driver: &Driver) {
    for prefix in [
        "LD_PRELOAD=libm.so.6",
        "env -i DOOR_ALLOW=$DOOR_ALLOW LD_LIBRARY_PATH=\"$LD_LIBRARY_PATH\"",
    ] {
        let script = format!("\"$0\" clean; {prefix} \"$0\" leaks_one_buffer");
        check_with(lastcall(driver), &[], &["sh", "-c", &script, scenarios(driver)]).only("leak");
    }
}

fn child_that_cannot_be_checked_fails_the_check(driver: &Driver) {
    let script = "\"$0\" clean; ulimit -f 8; \"$0\" leaks_one_buffer && echo went on";
    let checked = check_with(lastcall(driver), &[], &["sh", "-c", script, scenarios(driver)]);
    assert_eq!(status(&checked.finished), Some(2), "{checked}");
    assert!(checked.finished.stderr.contains("went unchecked"), "{checked}");
    assert!(checked.finished.stdout.ends_with("went on\n"), "{checked}");
}

fn full_disk_is_an_error(driver: &Driver) {
    let scratch = Scratch::new();
    let script = "mount -t tmpfs -o size=$3 none \"$2\" && TMPDIR=$2 \"$0\" check -- \"$1\" clean";
    let mut command = Command::new("unshare");
    command.envs(driver.env_without_door()).args(["-rm", "sh", "-c", script]).arg(lastcall_path());
    // The stand-in's compiler needs room too, unless its cache has the kernel.
    check(driver, &[], "clean").assert_clean();
    let finished = run(command.arg(scenarios(driver)).arg(scratch.path()).arg("8k"), LIMIT);
    assert_eq!((status(&finished), &*finished.stdout), (Some(2), "result 1\n"), "{finished}");
    assert!(finished.stderr.contains("set TMPDIR"), "{finished}");
}

/// As under `mpirun`, where each rank is a command of its own.
fn commands_side_by_side_write_whole_json_files(driver: &Driver) {
    let scratch = Scratch::new();
    // Both have opened the file before either writes, and the shorter document comes last.
    let script = r#"
        mkfifo opened written
        for json in shared 'rank%q{RANK}'; do
            RANK=1 "$0" check --json "$json" -- sh -c 'echo >opened; cat written; "$0" clean' "$1" &
            cat opened
            RANK=0 "$0" check --json "$json" -- "$1" leaks_everything
            echo >written
            wait
        done"#;
    let mut command = Command::new("sh");
    command.envs(driver.env_without_door()).current_dir(scratch.path());
    let finished =
        run(command.args(["-c", script]).arg(lastcall_path()).arg(scenarios(driver)), LIMIT);
    for (name, has_findings) in [("shared", false), ("rank0", true), ("rank1", false)] {
        let text = fs::read(scratch.path().join(name)).unwrap_or_default();
        let json: serde_json::Value = serde_json::from_slice(&text).expect(&finished.stderr);
        assert_eq!(json["findings"][0].is_object(), has_findings, "{name}");
    }
}

fn timeout_ends_every_descendant(driver: &Driver) {
    let script = "setsid sleep 1000 & echo $!; sleep 1000";
    let checked = check_with(lastcall(driver), &["--timeout", "2"], &["sh", "-c", script]);
    checked.only("hang");
    let pid: u32 = checked.finished.stdout.trim().parse().unwrap();
    assert!(!Path::new(&format!("/proc/{pid}")).exists());
}

fn interrupt_still_gives_the_report(driver: &Driver) {
    let script = "\"$0\" leaks_one_buffer; echo ready; exec sleep 1000";
    let mut command = lastcall(driver);
    command.args(["check", "--runs", "9", "--", "sh", "-c", script, scenarios(driver)]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    // SAFETY: `kill` takes no pointer, and the child has not been reaped.
    unsafe { libc::kill(child.id() as i32, libc::SIGTERM) };
    let output = child.wait_with_output().unwrap();
    let report = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(128 + libc::SIGTERM), "{report}");
    assert!(
        report.contains("leak: ") && !report.contains("crash: ") && !report.contains("run 2"),
        "{report}"
    );
}

fn odd_names_stay_text(driver: &Driver) {
    let scratch = Scratch::new();
    let program = scratch.path().join("a \"b\"\n\u{1b}[31m\u{e9}");
    copy(scenarios(driver), &program);
    let checked =
        check_with(lastcall(driver), &[], &[program.as_os_str(), "leaks_one_buffer".as_ref()]);
    let leak = checked.only("leak");
    assert_eq!(leak["program"], program.to_str().unwrap());
    assert!(has_frame(leak, "made", "leaks_one_buffer"));
    assert!(checked.finished.stderr.contains("a \"b\"\\n\\u{1b}[31m\u{e9}"), "{checked}");
}

fn command_works_from_a_folder_with_spaces(driver: &Driver) {
    let scratch = Scratch::new();
    let installed = scratch.path().join("my tools: lastcall");
    copy(lastcall_path(), &installed);
    let command = || {
        let mut command = Command::new(&installed);
        command.envs(driver.env_without_door()).env("TMPDIR", scratch.path());
        command
    };
    check_with(command(), &[], &[scenarios(driver), "releases_twice"]).only("double-release");
    let finished =
        protect_with(command(), &[], &[scenarios(driver), "cleans_up_in_elf_destructor"]);
    assert_eq!(finished.stdout, "wait 0\nrelease 0\n", "{finished}");
}

fn probe_writes_no_report_of_the_library(driver: &Driver) {
    let scratch = Scratch::new();
    for subcommand in ["check", "run"] {
        let mut command = lastcall(driver);
        command.env("LASTCALL_REPORT", scratch.path().join("report.json"));
        assert!(run(command.args([subcommand, "--", scenarios(driver), "clean"]), LIMIT).success());
        assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0, "{subcommand}");
    }
}

fn thread_locals_keys_and_small_stacks_work_as_without_the_probe(driver: &Driver) {
    let library =
        compile("cc", "thread_locals.c", "libthread_locals.so", &["-shared", "-fPIC", "-DLIBRARY"]);
    let program = compile("cc", "thread_locals.c", "thread_locals", &["-pthread", &library]);
    let finished = protect_with(lastcall(driver), &[], &[program]);
    assert!(finished.success(), "{finished}");
}

fn driver_found_at_run_time_is_watched(driver: &Driver) {
    static LOOKUP: OnceLock<String> = OnceLock::new();
    let program = LOOKUP.get_or_init(|| compile("cc", "lookup.c", "lookup", &["-ldl"]));
    // A Python wheel carries its own loader under such a name.
    let scratch = Scratch::new();
    let bundled = scratch.path().join("libbundled-0a1b2c.so.1.0.0");
    let ways = if driver.is_cuda() {
        [("dlsym", "libcuda.so.1"), ("proc-address", "libcuda.so.1")]
    } else {
        let found = Command::new("cc").arg("-print-file-name=libOpenCL.so.1").output().unwrap();
        copy(String::from_utf8(found.stdout).unwrap().trim(), &bundled);
        [("opencl", "libOpenCL.so.1"), ("opencl", bundled.to_str().unwrap())]
    };
    for (way, library) in ways {
        let checked = check_with(lastcall(driver), &[], &[program.as_str(), way, library]);
        assert_eq!(checked.only("leak")["object"]["kind"], "context");
    }
}

fn memory_does_not_follow_calls(driver: &Driver) {
    let kib = |finished: &Finished| -> i64 {
        finished.stdout.trim().trim_start_matches("kib ").parse().unwrap()
    };
    // What the program and its driver take by themselves is left out.
    let probes_kib = |rounds| {
        let program = [scenarios(driver), "prints_heap_in_use", rounds];
        let mut command = Command::new(program[0]);
        let alone = run(command.args(&program[1..]).envs(driver.env_without_door()), LIMIT);
        let checked = check_with(lastcall(driver), &[], &program);
        checked.assert_clean();
        kib(&checked.finished) - kib(&alone)
    };
    // The first run fills the driver's kernel cache, and the others the list of released objects.
    let [_, few, many] = ["1", "5000", "30000"].map(probes_kib);
    assert!(many - few < 1024, "{few} KiB grew to {many} KiB");
}
