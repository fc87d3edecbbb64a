//! What `lastcall::testing` does in its own way on Windows.

#![cfg(windows)]

use std::fs::{self, OpenOptions};
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, mem, process, thread};

use lastcall::Runtime;
use lastcall::testing::{Ending, ExitTest};
use testkit::Scratch;

/// A file that a descendant keeps open, so that it cannot be removed while that lives.
const HELD: &str = "HELD_FILE";

fn once() -> ExitTest {
    ExitTest::new().runs(1)
}

fn wait_until(what: &str, is_so: impl Fn() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < Duration::from_secs(60), "never happened: {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

fn this_suite(test: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "--include-ignored", test]).stdout(Stdio::null());
    command
}

#[test]
#[ignore = "it is the descendant of other tests"]
fn hold_the_file() {
    let Some(path) = env::var_os(HELD) else { return };
    let _file = OpenOptions::new().append(true).create(true).share_mode(0).open(path).unwrap();
    thread::sleep(Duration::from_secs(600));
}

fn start_descendant() -> std::io::Result<process::Child> {
    let descendant = this_suite("hold_the_file").spawn()?;
    wait_until("the descendant started", || Path::new(&env::var_os(HELD).unwrap()).exists());
    Ok(descendant)
}

#[test]
fn descendant_does_not_outlive_its_run() {
    // The child runs this test from its start too, and would leave a folder behind.
    let held = env::temp_dir().join(format!("lastcall-harness-{}", process::id()));
    once().env(HELD, &held).run(|| Ok(start_descendant().map(drop)?)).assert_ok();
    wait_until("the descendant died", || fs::remove_file(&held).is_ok());
}

#[test]
fn descendant_does_not_outlive_a_test_that_is_killed() {
    if env::var_os(HELD).is_some() {
        return once().run(|| Ok(start_descendant()?.wait().map(drop)?)).assert_ok();
    }
    let scratch = Scratch::new();
    let held = scratch.path().join("held");
    let mut test = this_suite("descendant_does_not_outlive_a_test_that_is_killed");
    let mut test = test.env(HELD, &held).env("TMP", scratch.path()).spawn().unwrap();
    wait_until("the descendant started", || held.exists());
    assert!(fs::remove_file(&held).is_err());
    test.kill().unwrap();
    test.wait().unwrap();
    wait_until("the descendant died", || fs::remove_file(&held).is_ok());
}

#[test]
fn guard_runs_after_a_closure() {
    let summary = once().run(|| Ok(Runtime::new().manage(1).finish().map(mem::forget)?));
    assert_eq!(summary.count(Ending::Leaked), 1, "{summary}");
}

#[test]
fn abort_counts_as_a_crash() {
    let summary = once().run(|| process::abort());
    assert_eq!(summary.count(Ending::Killed), 1, "{summary}");
}
