//! `lastcall::testing`, used as a dependent uses it: under the standard test runner, in parallel.

#![cfg(target_os = "linux")]

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, mem, panic, thread};

use lastcall::Runtime;
use lastcall::testing::{Ending, ExitTest, LeakTest, Summary};

/// Ends a JSON string, a DOT label and a line, and imitates a report's own fields.
const AWKWARD_LABEL: &str = "\\\"]; \"clean\":true,\"live_at_shutdown\":[] &lt; \n\u{1b}[0m é";

fn panic_message(test: impl FnOnce() + panic::UnwindSafe) -> String {
    let payload = panic::catch_unwind(test).expect_err("the test should have failed");
    let text = payload.downcast_ref::<&str>().map(|text| text.to_string());
    text.or_else(|| payload.downcast_ref::<String>().cloned()).unwrap()
}

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    command
}

fn once() -> ExitTest {
    ExitTest::new().runs(1)
}

#[track_caller]
fn assert_ended(summary: &Summary, ending: Ending) {
    assert_eq!(summary.count(ending), 1, "{summary}");
}

fn scratch_file(name: &str) -> PathBuf {
    env::temp_dir().join(format!("lastcall-harness-{}-{name}", std::process::id()))
}

fn wait_until(what: &str, is_so: impl Fn() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < Duration::from_secs(60), "never happened: {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// A signal takes a moment to arrive, and an orphan may stay a zombie where nothing reaps it.
fn wait_for_death(pid: &str) {
    let stat = || fs::read_to_string(format!("/proc/{}/stat", pid.trim()));
    wait_until("the process died", || stat().ok().is_none_or(|stat| stat.contains(") Z ")));
}

#[cfg(any(feature = "cuda", feature = "opencl"))]
mod on_a_device {
    use super::*;

    #[test]
    fn dropped_objects_are_no_leak_even_with_work_in_flight() {
        LeakTest::new().run(|runtime| {
            let queue = runtime.default_device()?.open()?.new_queue()?;
            queue.fill(&mut queue.alloc_zeroed::<u32>(1 << 20)?, 7)?;
            queue.record()?.on_complete(drop)?;
            Ok(())
        });
    }

    #[test]
    fn leak_is_listed_with_kind_label_size_line_and_holder() {
        let line = line!() + 4;
        let message = panic_message(|| {
            LeakTest::new().run(|runtime| {
                let queue = runtime.default_device()?.open()?.new_queue()?;
                mem::forget(queue.alloc_zeroed::<u32>(25)?.with_label("weights"));
                Ok(())
            });
        });
        let expected = format!(
            "2 object(s) leaked:\n  \
             buffer #3 \"weights\" of 100 bytes from tests/harness.rs:{line}, held by 1 handle(s)\n  \
             context #1 from tests/harness.rs:{}, held by buffer #3",
            line - 1
        );
        assert_eq!(message, expected);
    }

    #[test]
    fn allowed_label_covers_its_parents_and_nothing_else() {
        let leak = |labels: &'static [&'static str]| {
            LeakTest::new().allow("cache").run(|runtime| {
                let queue = runtime.default_device()?.open()?.new_queue()?;
                for label in labels {
                    mem::forget(queue.alloc_zeroed::<u8>(1)?.with_label(label));
                }
                Ok(())
            });
        };
        leak(&["cache", "cache"]);
        let message = panic_message(|| leak(&["cache", "cache 2"]));
        assert!(message.contains("\"cache 2\"") && !message.contains("\"cache\""), "{message}");
    }
}

#[test]
#[should_panic = "saw no object"]
fn leak_test_that_creates_nothing_fails() {
    LeakTest::new().run(|_| Ok(Runtime::new().manage(1).finish().map(drop)?));
}

#[test]
#[should_panic = "closure failed: no such model"]
fn leak_test_shows_its_closures_error() {
    LeakTest::new().run(|_| Err("no such model".into()));
}

#[test]
#[should_panic = "it would not go"]
fn leak_test_fails_on_a_failed_release() {
    LeakTest::new().run(|runtime| {
        Ok(runtime.manage(1).release_with(|_| Err("it would not go")).finish().map(drop)?)
    });
}

#[test]
#[should_panic = "1 object(s) leaked"]
fn leak_is_found_after_the_closures_own_shutdown() {
    LeakTest::new().run(|runtime| {
        mem::forget(runtime.manage(1).finish()?);
        runtime.shutdown();
        Ok(())
    });
}

#[test]
fn leak_test_releases_everything_when_its_closure_panics() {
    let value = std::sync::Arc::new(());
    panic_message(|| {
        LeakTest::new().run(|runtime| {
            mem::forget(runtime.manage(value.clone()).finish()?);
            panic!("on purpose");
        });
    });
    assert_eq!(std::sync::Arc::strong_count(&value), 1);
}

#[test]
fn clean_closure_runs_as_often_as_asked() {
    let summary =
        ExitTest::new().runs(3).run(|| Ok(Runtime::new().manage(1).finish().map(drop)?));
    assert_eq!(summary.to_string(), "exit test, 3 run(s): 3 clean");
    summary.assert_ok();
}

#[test]
fn leak_is_bad_unless_allowed_and_no_label_hides_it() {
    let leak = || {
        mem::forget(Runtime::new().manage(1).label(AWKWARD_LABEL).finish()?);
        Ok(())
    };
    let (strict, lenient) = (once().run(leak), once().allow(Ending::Leaked).run(leak));
    assert_ended(&strict, Ending::Leaked);
    assert_ended(&lenient, Ending::Leaked);
    lenient.assert_ok();
    let [report] = strict.first_bad().unwrap().reports() else { panic!("not one report") };
    let report: serde_json::Value = serde_json::from_str(report).unwrap();
    assert_eq!(report["live_at_shutdown"][0]["label"], AWKWARD_LABEL);
}

#[test]
fn label_stays_inside_its_quotes_in_dot() {
    let runtime = Runtime::new();
    let _value = runtime.manage(1).label(AWKWARD_LABEL).finish().unwrap();
    let dot = runtime.shutdown().to_dot();
    let node = dot.lines().find(|line| line.contains("label=")).unwrap();
    assert!(node.ends_with("];") && node.contains("&amp;lt;") && !dot.contains('\u{1b}'), "{dot}");
    assert_eq!(node.replace("\\\\", "").replace("\\\"", "").matches('"').count(), 2, "{dot}");
}

#[test]
fn allowed_leak_does_not_hide_an_abandoned_object() {
    let summary = once().allow(Ending::Leaked).env("LASTCALL_DEADLINE", "0.05").run(|| {
        let runtime = Runtime::new();
        mem::forget(runtime.manage(1).label(AWKWARD_LABEL).finish()?);
        mem::forget(runtime.enter()?);
        Ok(())
    });
    assert_ended(&summary, Ending::Abandoned);
    assert!(summary.first_bad().is_some());
}

#[test]
fn panics_errors_and_signals_are_told_apart() {
    let on_main = once().run(|| panic!("on purpose"));
    let on_worker = once().run(|| {
        thread::spawn(|| panic!("on purpose")).join().unwrap_err();
        Ok(())
    });
    let failed = once().run(|| Err("no such model".into()));
    let aborted = once().run(|| std::process::abort());
    assert_ended(&on_main, Ending::Panicked);
    assert_ended(&on_worker, Ending::Panicked);
    assert_ended(&failed, Ending::WrongStatus);
    assert!(failed.to_string().contains("closure failed: no such model"), "{failed}");
    assert_ended(&aborted, Ending::Killed);
}

#[test]
fn expected_status_is_clean_and_zero_is_then_wrong() {
    assert_ended(&once().status(3).run_command(&mut shell("exit 3")), Ending::Clean);
    assert_ended(&once().status(3).run_command(&mut shell("true")), Ending::WrongStatus);
}

#[test]
fn summary_has_the_counts_the_first_bad_output_and_its_seed() {
    let script = "echo out $LASTCALL_TEST_SEED; echo err >&2; [ $LASTCALL_TEST_SEED -lt 42 ]";
    let summary = ExitTest::new().runs(5).seed(40).run_command(&mut shell(script));
    assert_eq!(
        panic_message(|| summary.assert_ok()),
        "exit test, 5 run(s): 2 clean, 3 wrong status\n\
         first bad run: wrong status, seed 42, exit status: 1\n\
         --- stdout\nout 42\n--- stderr\nerr\n\
         --- to repeat it, run this test with LASTCALL_TEST_SEED=42"
    );
}

#[test]
fn seed_in_the_environment_repeats_that_one_run() {
    let this_suite = |seed| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "clean_closure_runs_as_often_as_asked"]);
        String::from_utf8(command.env("LASTCALL_TEST_SEED", seed).output().unwrap().stdout).unwrap()
    };
    assert!(this_suite("42").contains("exit test, 1 run(s): 1 clean"));
    assert!(this_suite("soon").contains("LASTCALL_TEST_SEED is \"soon\", but must be"));
}

#[test]
fn long_or_broken_output_neither_blocks_nor_floods() {
    let script = r"yes é | head -c 3000001; printf '\377 the end'; false";
    let text = once().run_command(&mut shell(script)).to_string();
    assert!(text.len() < 20_000 && text.contains("\u{fffd} the end"), "{text}");
}

#[test]
fn own_check_sees_every_run_and_each_has_an_empty_dir() {
    let summary = ExitTest::new()
        .runs(3)
        .empty_dir("CACHE")
        .check(|run| if run.seed() == 1 { Err("not this one".into()) } else { Ok(()) })
        .run_command(&mut shell(r#"mkdir "$CACHE/entry""#));
    assert_eq!(summary.count(Ending::Clean), 2, "{summary}");
    assert_ended(&summary, Ending::FailedCheck);
    assert!(summary.to_string().contains("not this one"), "{summary}");
}

#[test]
fn hang_is_stopped_at_the_time_limit() {
    let test = once().time_limit(Duration::from_millis(100));
    assert_ended(&test.run_command(&mut shell("trap '' TERM INT; sleep 600")), Ending::Hung);
}

#[test]
fn grandchild_does_not_outlive_its_run() {
    let summary = once().run_command(&mut shell("sleep 600 & echo $!; false"));
    wait_for_death(summary.first_bad().unwrap().stdout());
}

#[test]
fn grandchild_does_not_outlive_a_test_that_is_killed() {
    const NAME: &str = "grandchild_does_not_outlive_a_test_that_is_killed";
    if env::var_os("PID_FILE").is_some() {
        return once()
            .run_command(&mut shell(r#"sleep 600 & echo $! >"$PID_FILE"; wait"#))
            .assert_ok();
    }
    let folder = scratch_file("killed");
    fs::create_dir_all(&folder).unwrap();
    let pid = || fs::read_to_string(folder.join("pid")).unwrap_or_default();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", NAME]).env("PID_FILE", folder.join("pid")).env("TMPDIR", &folder);
    let mut test = command.stdout(Stdio::null()).spawn().unwrap();
    wait_until("the grandchild started", || pid().ends_with('\n'));
    test.kill().unwrap();
    test.wait().unwrap();
    wait_for_death(&pid());
    fs::remove_dir_all(&folder).unwrap();
}

#[test]
fn forked_child_that_uses_the_library_writes_a_report_of_its_own() {
    let summary = once().run(|| {
        // The other thread of the test runner is asleep, and holds no lock.
        let runtime = Runtime::new();
        drop(runtime.manage(1).finish()?);
        // SAFETY: see above. The child goes on to `exit`, and `wait` may be given no status.
        if unsafe { libc::fork() == 0 || libc::wait(std::ptr::null_mut()) < 0 } {
            mem::forget(Runtime::new().manage(2).finish()?);
        }
        Ok(())
    });
    assert_ended(&summary, Ending::Leaked);
    assert_eq!(summary.first_bad().unwrap().reports().len(), 2, "{summary}");
}

#[test]
#[should_panic = "never reached the exit test"]
fn closure_that_no_child_reaches_is_an_error_not_a_pass() {
    let elsewhere = thread::Builder::new().name("not_a_test".into());
    let tested = elsewhere.spawn(|| once().run(|| Ok(()))).unwrap().join();
    panic::resume_unwind(tested.unwrap_err());
}

#[test]
#[should_panic = "cannot run \"no-such-program\""]
fn missing_program_is_named() {
    once().run_command(&mut Command::new("no-such-program")).assert_ok();
}

#[test]
#[should_panic = "at least one run"]
fn zero_runs_are_refused() {
    drop(ExitTest::new().runs(0));
}

#[test]
fn signal_comes_after_its_cue_at_a_seeded_moment() {
    let signalled = |script, seed| {
        let test = once().seed(seed).signal(libc::SIGTERM, "ready", Duration::from_secs(1000));
        test.run_command(&mut shell(script))
    };
    // Seed 0 stands for the start of the window, and 1 for well past its middle.
    let server = "sleep 0.1; trap 'exit 0' TERM; echo ready; sleep 60 & wait; exit 3";
    assert_ended(&signalled(server, 0), Ending::Clean);
    let early = signalled("echo ready; sleep 0.3", 1).to_string();
    assert!(early.contains("before its signal was due"), "{early}");
    let silent = signalled("true", 0).to_string();
    assert!(silent.contains("\"ready\" was never seen"), "{silent}");
}
