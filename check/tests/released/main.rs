//! The command lines of the last release still work, its findings keep their fields, and the
//! suppressions that users wrote for it still suppress.
//!
//! The other files here never change. The JSON is a release's own, less the frames outside each misuse.

#[path = "../../../tests/released/json.rs"]
mod json;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use serde_json::Value;
use testkit::{Driver, Finished, Scratch, fixtures};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released");
const LIMIT: Duration = Duration::from_secs(120);

static MISUSES: LazyLock<PathBuf> = LazyLock::new(|| {
    // The suppressions name it.
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("compat-misuses");
    let mut cc = Command::new("cc");
    cc.args(["-g", "misuses.c", "-o"]).arg(&program).arg(fixtures().join("standin/libcuda.so.1"));
    let finished = testkit::run(cc.current_dir(FOLDER), LIMIT);
    assert!(finished.success(), "{finished}");
    program
});

fn main() {
    let tests: [(&str, fn()); 3] = [
        ("command_lines_keep_their_statuses", command_lines_keep_their_statuses),
        ("findings_keep_their_fields", findings_keep_their_fields),
        ("stored_suppressions_still_suppress", stored_suppressions_still_suppress),
    ];
    let trial = |(name, test): (&str, fn())| {
        Driver::named("standin").trial(name, move |_| {
            test();
            Ok(())
        })
    };
    testkit::run_trials(tests.map(trial).into());
}

/// The word `MISUSES` stands for that program, and `OUT` for a file, whose text is returned too.
fn lastcall(line: &str) -> (Finished, String) {
    let scratch = Scratch::new();
    let out = scratch.path().join("out");
    let mut command = Command::new(env!("CARGO_BIN_EXE_lastcall"));
    command.args(line.split_whitespace().map(|word| match word {
        "MISUSES" => MISUSES.as_os_str(),
        "OUT" => out.as_os_str(),
        _ => word.as_ref(),
    }));
    command.envs(Driver::named("standin").env_without_door()).env("DOOR_ALLOW", "context-loss");
    let finished = testkit::run(command.current_dir(FOLDER), LIMIT);
    (finished, fs::read_to_string(out).unwrap_or_default())
}

fn command_lines_keep_their_statuses() {
    let rules = "leak use-after-release double-release late-call in-flight-at-exit thread-at-exit \
                 call-after-fork call-in-callback crash hang";
    let all_allowed = format!("check --allow {} MISUSES leaks", rules.replace(' ', " --allow "));
    for (line, expected) in [
        ("--version", 0),
        ("", 2),
        ("check MISUSES fails", 0),
        ("check --keep-status -- MISUSES fails", 7),
        ("check --runs 2 --timeout 600.5 --depth 0 --timeline --failed-calls -- MISUSES clean", 0),
        ("check --framework pytorch --html OUT -- MISUSES leaks", 1),
        ("check --junit OUT -- MISUSES crashes", 1),
        ("check --sarif OUT --timeout 0.2 -- MISUSES hangs", 1),
        ("check --write-suppressions OUT -- MISUSES clean", 0),
        (&all_allowed, 0),
        ("check -- /missing", 2),
        ("check --log OUT -- true", 3),
        ("run MISUSES fails", 7),
        ("run --deadline 2.5 -- MISUSES fails", 7),
        ("run -- /missing", 2),
    ] {
        let (finished, _) = lastcall(line);
        let status = finished.status.and_then(|status| status.code());
        assert_eq!(status, Some(expected), "lastcall {line}: {finished}");
    }
}

fn findings_keep_their_fields() {
    let varying = "message cure program arguments id calls handle file line library offset thread";
    for misuse in ["leaks", "misuses_handles", "crashes_at_exit"] {
        let (_, today) = lastcall(&format!("check --json OUT -- MISUSES {misuse}"));
        let stored = fs::read_to_string(format!("{FOLDER}/{misuse}.json")).unwrap();
        json::assert_has_all_of(&today, &stored, &Vec::from_iter(varying.split(' ')));
    }
}

fn stored_suppressions_still_suppress() {
    for (file, program, suppressed, left) in [
        ("first", "MISUSES leaks", 4, 1),
        ("first", "MISUSES misuses_handles", 2, 0),
        ("written", "MISUSES leaks", 5, 0),
        ("limits", "MISUSES leaks", 4, 1),
        ("limits", "python3 ../programs/leaks.py", 1, 0),
    ] {
        let line = format!("check --json OUT --suppressions suppressions-{file}.txt -- {program}");
        let (finished, json) = lastcall(&line);
        let document: Value = serde_json::from_str(&json).expect(&finished.stderr);
        assert_eq!(document["suppressed"], suppressed, "{line}: {finished}");
        assert_eq!(document["findings"].as_array().unwrap().len(), left, "{line}: {finished}");
    }
}
