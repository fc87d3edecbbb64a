//! The environment variables, each by its effect on a child.

use std::convert::Infallible;
use std::process::Command;
use std::time::Duration;
use std::{fs, mem, thread};

use lastcall::testing::ExitTest;
use lastcall::{Error, Runtime, Source};
use serde_json::Value;
use testkit::{Case, Driver, Scratch, Trial, case, cases, fixtures};

use crate::{on_standin, succeed};

/// The children, which only the trials below run.
pub fn cases() -> Vec<Case> {
    let children =
        cases![leave_a_value, leave_a_slow_value, print_device, print_build, print_test_seeds];
    children.into_iter().map(|child| child.on(&[])).collect()
}

pub fn trials() -> Vec<Trial> {
    on_standin![
        exit_chooses_what_the_guard_does,
        deadline_and_overrun_bound_the_guard,
        device_chooses_the_default,
        bad_value_is_an_error_that_names_the_variable,
        report_names_a_file_for_each_process,
        nvrtc_names_the_compiler,
        test_seed_repeats_one_run,
    ]
}

fn output(driver: &Driver, child: Case, variables: &[(&str, &str)]) -> String {
    succeed(child.command(driver).envs(variables.iter().copied())).stdout
}

fn say(text: &str) -> Result<(), Infallible> {
    println!("{text}");
    Ok(())
}

fn leave_a_value() {
    let runtime = Runtime::new();
    let value = runtime.manage(()).drain_with(|()| say("drained"));
    mem::forget(value.release_with(|()| say("released")).finish().unwrap());
}

fn exit_chooses_what_the_guard_does(driver: &Driver) {
    let modes = [
        ("", true, true),
        ("release", true, true),
        (" Drain ", true, false),
        ("off", false, false),
    ];
    for (mode, drains, releases) in modes {
        let output = output(driver, case!(leave_a_value), &[("LASTCALL_EXIT", mode)]);
        assert_eq!(output.contains("drained"), drains, "{mode:?}");
        assert_eq!(output.contains("released"), releases, "{mode:?}");
    }
}

/// The default deadline would let this release end.
fn leave_a_slow_value() {
    extern "C" fn handler() {
        println!("handler");
    }
    // SAFETY: the handler is a function of the executable.
    unsafe { libc::atexit(handler) };
    let release = |()| {
        thread::sleep(Duration::from_secs(8));
        say("released")
    };
    mem::forget(Runtime::new().manage(()).release_with(release).finish().unwrap());
}

fn deadline_and_overrun_bound_the_guard(driver: &Driver) {
    for (overrun, expected) in [("", "handler\n"), ("carry-on", "handler\n"), ("END-PROCESS", "")] {
        let variables = [("LASTCALL_DEADLINE", " 0.25 "), ("LASTCALL_OVERRUN", overrun)];
        assert_eq!(output(driver, case!(leave_a_slow_value), &variables), expected, "{overrun:?}");
    }
}

fn print_device() {
    match Runtime::new().default_device() {
        Ok(device) => print!("{}", device.id()),
        Err(Error::InvalidSetting { reason, .. }) => print!("invalid: {reason}"),
        Err(error) => print!("{error}"),
    }
}

fn device_chooses_the_default(driver: &Driver) {
    let device = |driver, id| output(driver, case!(print_device), &[("LASTCALL_DEVICE", id)]);
    assert_eq!(device(driver, ""), "cuda:0");
    assert_eq!(device(driver, " CUDA:1 "), "cuda:1");
    let pocl = Driver::named("pocl");
    if pocl.availability().is_ok() {
        assert_eq!(device(&pocl, "opencl:0"), "opencl:0");
    }
}

fn bad_value_is_an_error_that_names_the_variable(driver: &Driver) {
    for name in ["LASTCALL_EXIT", "LASTCALL_DEADLINE", "LASTCALL_OVERRUN"] {
        let output = output(driver, case!(print_device), &[(name, "soon")]);
        assert!(output.starts_with("invalid: ") && output.contains(name), "{output}");
    }
}

fn report_names_a_file_for_each_process(driver: &Driver) {
    for name in ["report.json", "%p.json"] {
        let scratch = Scratch::new();
        let pattern = scratch.path().join(name);
        succeed(case!(leave_a_value).command(driver).env("LASTCALL_REPORT", pattern));
        let file = fs::read_dir(scratch.path()).unwrap().next().expect("a report").unwrap();
        let report: Value = serde_json::from_slice(&fs::read(file.path()).unwrap()).unwrap();
        assert_eq!(file.file_name(), *name.replace("%p", &report["pid"].to_string()));
        assert_eq!(report["schema"], 1);
        assert_eq!(report["released"][0]["kind"], "managed");
    }
}

fn print_build() {
    let context = Runtime::new().default_device().unwrap().open().unwrap();
    match context.build(Source::new().cuda_c("extern \"C\" __global__ void idle() {}")) {
        Ok(_) => print!("built"),
        Err(error) => print!("{error}"),
    }
}

fn nvrtc_names_the_compiler(driver: &Driver) {
    let build = |path| output(driver, case!(print_build), &[("LASTCALL_NVRTC", path)]);
    let mut libraries = fs::read_dir(fixtures().join("standin")).unwrap().map(Result::unwrap);
    let nvrtc = libraries.find(|file| file.file_name().to_string_lossy().starts_with("libnvrtc"));
    let nvrtc = nvrtc.expect("the stand-in's NVRTC").path();
    assert_eq!(build(nvrtc.to_str().unwrap()), "built");
    assert!(build("/missing/libnvrtc.so").contains("/missing/libnvrtc.so"));
}

fn print_test_seeds() {
    let test = ExitTest::new().runs(2).check(|run| {
        print!("{};{}", run.seed(), run.stdout());
        Ok(())
    });
    let _ = test.run_command(Command::new("printenv").arg("LASTCALL_TEST_SEED"));
}

fn test_seed_repeats_one_run(driver: &Driver) {
    let seeds = |seed| output(driver, case!(print_test_seeds), &[("LASTCALL_TEST_SEED", seed)]);
    assert_eq!(seeds(""), "0;0\n1;1\n");
    assert_eq!(seeds("42"), "42;42\n");
}
