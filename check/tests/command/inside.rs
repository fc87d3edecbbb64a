//! The situations in which a program may call `protect`.

use std::process::Command;
use std::sync::OnceLock;

use testkit::{Driver, Scratch, Trial, fixtures, run};

use crate::harness::{
    LIMIT, Way, assert_prints, c_library, check_with, compile, copy, lastcall, on, source, tests,
};
use crate::rust_programs;

/// The cases of `inside.c` in which the call succeeds.
const SITUATIONS: &[&str] = &[
    "first",
    "again_after_the_start",
    "after_loading",
    "before_a_constructor_starts",
    "from_threads_and_copies_at_once",
    "with_an_idle_main_thread",
    "from_a_closed_plugin",
    "from_two_copies",
    "before_a_fork",
    "after_the_start",
    "on_a_thread_after_the_start",
];

pub fn trials() -> Vec<Trial> {
    let standin = [Driver::named("standin")];
    let cuda = ["standin", "cuda"].map(Driver::named);
    let mut trials = on(
        &cuda,
        &tests![
            late_release_fails_without_protect,
            protect_works_under_both_commands,
            protect_says_that_it_cannot_reach_earlier_handlers,
            protect_cures_plain_cudarc_with_busy_workers,
        ],
    );
    trials.extend(on(
        &standin,
        &tests![
            protect_starts_nothing_and_leaves_no_page_writable_and_executable,
            protect_says_that_the_system_forbids_it,
        ],
    ));
    trials.extend(on(&[Driver::named("no-driver")], &tests![protect_needs_no_driver]));
    trials.extend(on(&Driver::selected(), &tests![protect_works_beside_the_librarys_handles]));
    for driver in cuda.iter().filter(|driver| driver.is_selected()) {
        trials.extend(SITUATIONS.iter().map(|situation| {
            driver.trial(&format!("protect_works_{situation}"), move |driver| {
                assert_prints(&mut alone(driver, situation), "release 0\n");
                Ok(())
            })
        }));
    }
    trials
}

fn program(situation: &str) -> [&str; 4] {
    static BUILT: OnceLock<[String; 3]> = OnceLock::new();
    let [program, plugin, second] = BUILT.get_or_init(|| {
        let include = format!("-I{}", source("../../../capi/include").display());
        let cuda = fixtures().join("standin/libcuda.so.1").display().to_string();
        let options = [&include, "-shared", "-fPIC", "-DPLUGIN", &cuda];
        let plugin = compile("cc", "inside.c", "libinside.so", &options);
        let path = format!("-Wl,-rpath,{}", c_library().parent().unwrap().display());
        let options = [&include, c_library().to_str().unwrap(), &path, "-pthread", "-ldl"];
        let program = compile("cc", "inside.c", "inside", &options);
        let draft = fixtures().join(format!("check/second-copy-{}", std::process::id()));
        let second = draft.with_file_name("second-copy.so");
        copy(c_library(), &draft);
        std::fs::rename(draft, &second).unwrap();
        [program, plugin, second.display().to_string()]
    });
    [program, situation, plugin, second]
}

fn alone(driver: &Driver, situation: &str) -> Command {
    Way::Alone.command(driver, &program(situation))
}

fn late_release_fails_without_protect(driver: &Driver) {
    assert_prints(&mut alone(driver, "never"), "release 4\n");
}

fn protect_works_under_both_commands(driver: &Driver) {
    for situation in ["first", "from_two_copies"] {
        assert_prints(&mut Way::Run.command(driver, &program(situation)), "release 0\n");
        let checked = check_with(lastcall(driver), &[], &program(situation));
        checked.assert_clean();
        assert_eq!(checked.finished.stdout, "release 0\n");
    }
}

fn protect_starts_nothing_and_leaves_no_page_writable_and_executable(driver: &Driver) {
    assert_prints(&mut alone(driver, "and_looks_at_itself"), "release 0\n");
}

fn protect_needs_no_driver(driver: &Driver) {
    assert_prints(&mut alone(driver, "with_no_driver"), "");
}

#[track_caller]
fn assert_says(command: &mut Command, start: &str, release: i32) {
    let finished = run(command, LIMIT);
    assert!(finished.success() && finished.stdout.starts_with(start), "{finished}");
    assert!(finished.stdout.ends_with(&format!("\nrelease {release}\n")), "{finished}");
}

fn protect_says_that_it_cannot_reach_earlier_handlers(driver: &Driver) {
    let start = "status 11: lastcall_protect: a GPU library had already started";
    assert_says(alone(driver, "too_late").env("LASTCALL_TEST_WITHOUT", "list"), start, 4);
}

fn protect_says_that_the_system_forbids_it(driver: &Driver) {
    let start = "status 12: lastcall_protect: the system does not let";
    assert_says(&mut alone(driver, "where_it_is_forbidden"), start, 4);
}

fn protect_cures_plain_cudarc_with_busy_workers(driver: &Driver) {
    for _ in 0..5 {
        assert_prints(&mut rust_programs::command(driver, "protected-cudarc"), "launched\n");
    }
}

fn protect_works_beside_the_librarys_handles(driver: &Driver) {
    let scratch = Scratch::new();
    let file = scratch.path().join("report.json");
    let mut command = rust_programs::command(driver, "protected-handles");
    assert_prints(command.env("LASTCALL_REPORT", &file), "launched\n");
    let report: serde_json::Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    assert!(report["clean"] == true && report["released"][0].is_object(), "{report}");
}
