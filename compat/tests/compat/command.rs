//! The `lastcall` command: its flags, statuses, findings and suppressions files.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;
use testkit::{Driver, Finished, Scratch, Trial, fixtures};

use crate::{LIMIT, on_standin, recorded, succeed};

const RULES: [&str; 10] = [
    "leak",
    "use-after-release",
    "double-release",
    "late-call",
    "in-flight-at-exit",
    "thread-at-exit",
    "call-after-fork",
    "call-in-callback",
    "crash",
    "hang",
];

const VARYING: &[&str] = &[
    "message", "cure", "program", "calls", "handle", "file", "line", "library", "offset", "thread",
];

/// Cargo gives the path of a command only to the tests of its own package.
static LASTCALL: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "-p", "lastcall-check", "--bin", "lastcall", "--message-format=json"]);
    let messages = succeed(cargo.current_dir(recorded::CRATE)).stdout;
    let mut messages = messages.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    messages.find_map(|message| Some(message["executable"].as_str()?.into())).unwrap()
});

static MISUSES: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("compat-misuses");
    let mut cc = Command::new("cc");
    cc.arg("-g").arg(Path::new(recorded::CRATE).join("tests/programs/misuses.c"));
    succeed(cc.arg(fixtures().join("standin/libcuda.so.1")).arg("-o").arg(&program));
    program
});

pub fn trials() -> Vec<Trial> {
    on_standin![
        flags_give_their_statuses,
        doctor_tells_a_working_device_from_none,
        every_rule_keeps_its_name,
        findings_keep_their_fields,
        stored_suppressions_still_suppress,
    ]
}

/// Runs the command. The word `MISUSES` stands for the program `misuses.c`.
fn lastcall(driver: &Driver, arguments: &[impl AsRef<OsStr>]) -> Finished {
    let mut command = Command::new(&*LASTCALL);
    for argument in arguments.iter().map(AsRef::as_ref) {
        command.arg(if argument == "MISUSES" { MISUSES.as_os_str() } else { argument });
    }
    testkit::run(command.envs(driver.env_without_door()).env("DOOR_ALLOW", "context-loss"), LIMIT)
}

#[track_caller]
fn assert_status(driver: &Driver, line: &str, expected: i32) {
    let finished = lastcall(driver, &line.split_whitespace().collect::<Vec<_>>());
    let status = finished.status.and_then(|status| status.code());
    assert_eq!(status, Some(expected), "lastcall {line}: {finished}");
}

fn flags_give_their_statuses(driver: &Driver) {
    let lines = [
        ("--help", 0),
        ("-h", 0),
        ("help check", 0),
        ("--version", 0),
        ("-V", 0),
        ("", 2),
        ("check -- MISUSES clean", 0),
        ("check MISUSES clean", 0),
        ("check -- MISUSES fails", 0),
        ("check --runs 2 --timeout 600.5 -- MISUSES clean", 0),
        ("check -- MISUSES leaks", 1),
        ("check --allow=leak --allow crash -- MISUSES leaks", 0),
        ("check --allow leaks -- MISUSES leaks", 2),
        ("check -- /missing", 2),
        ("check -- true", 3),
        ("check -- MISUSES interrupts", 128 + libc::SIGTERM),
        ("run -- MISUSES clean", 0),
        ("run MISUSES fails", 7),
        ("run --deadline 2.5 -- MISUSES fails", 7),
        ("run -- /missing", 2),
    ];
    for (line, status) in lines {
        assert_status(driver, line, status);
    }
}

fn doctor_tells_a_working_device_from_none(driver: &Driver) {
    assert_status(driver, "doctor", 0);
    assert_status(&Driver::named("no-driver"), "doctor", 3);
}

fn every_rule_keeps_its_name(driver: &Driver) {
    let allowed = RULES.map(|rule| format!("--allow {rule}")).join(" ");
    assert_status(driver, &format!("check {allowed} -- MISUSES leaks"), 0);
}

fn findings(driver: &Driver, options: &[&str], misuse: &str) -> Value {
    let scratch = Scratch::new();
    let file = scratch.path().join("findings.json");
    let json = ["check", "--json", file.to_str().unwrap()];
    let finished = lastcall(driver, &[&json, options, &["--", "MISUSES", misuse]].concat());
    let document = serde_json::from_slice(&fs::read(file).unwrap_or_default());
    document.unwrap_or_else(|error| panic!("{error}: {finished}"))
}

fn findings_keep_their_fields(driver: &Driver) {
    let runs: [(&str, &[&str]); 5] = [
        ("leaks", &["--runs", "2"]),
        ("misuses_handles", &[]),
        ("crashes_at_exit", &[]),
        ("crashes", &[]),
        ("hangs", &["--timeout", "0.2"]),
    ];
    for (misuse, options) in runs {
        let mut document = findings(driver, options, misuse);
        for finding in document["findings"].as_array_mut().unwrap() {
            for stack in finding["stacks"].as_array_mut().unwrap() {
                // The frames in the system's libraries differ from one machine to the next.
                let is_own = |frame: &Value| frame["function"] == misuse;
                stack["frames"].as_array_mut().unwrap().retain(is_own);
            }
        }
        recorded::assert_holds(&format!("findings-{misuse}.json"), document, VARYING);
    }
}

/// Each line of the file is the only one that covers its finding.
fn stored_suppressions_still_suppress(driver: &Driver) {
    for file in recorded::files("suppressions.txt") {
        let options = ["--suppressions", file.to_str().unwrap(), "--suppressions", "/dev/null"];
        let document = findings(driver, &options, "leaks");
        let left = document["findings"].as_array().unwrap();
        let kinds: Vec<_> = left.iter().map(|finding| &finding["object"]["kind"]).collect();
        assert_eq!(kinds, ["context"], "{document:#}");
        assert_eq!(document["suppressed"], 4, "{document:#}");
        assert_eq!(findings(driver, &options, "misuses_handles")["suppressed"], 2);
    }
}
