//! The rules and the cures on Intel's Level Zero driver, behind an old loader and a new one.
//!
//! `scripts/test install level-zero` installs those, and without them these tests are ignored. With no GPU the
//! driver runs no work, so work in flight is tested on a small stand-in.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use testkit::{Driver, Finished, Scratch, Trial, run};

use crate::harness::{
    Checked, LIMIT, Way, assert_prints, c_library, cache, check_with, compile, has_frame, lastcall,
    line_of, only_if, protect_with,
};

const LIBRARIES: &str = "level-zero/usr/lib/x86_64-linux-gnu";

/// Scenarios with one fault: its rule, the call that is blamed, and what the program then prints.
const FAULTS: &[(&str, &str, &str, &str)] = &[
    ("leaks_memory", "leak", "zeMemAllocDevice", "0\n"),
    ("fills_freed_memory", "use-after-release", "zeCommandListAppendMemoryFill", "0x78000004\n0\n"),
    (
        "uses_destroyed_list",
        "use-after-release",
        "zeCommandListAppendMemoryFill",
        "0\n0x78000005\n",
    ),
    (
        "launches_freed_argument",
        "use-after-release",
        "zeCommandListAppendLaunchKernel",
        "0x78000004\n0\n",
    ),
    ("frees_twice", "double-release", "zeMemFree", "0x78000004\n0\n"),
    ("calls_after_fork", "call-after-fork", "zeDriverGet", "0\n0\n"),
    ("makes_a_bad_call", "failed-call", "zeMemAllocDevice", "0x78000009\n0\n"),
];

const LOOK_ALIKES: &[&str] = &[
    "launches",
    "reuses_addresses",
    "copies_from_where_memory_was",
    "stops_in_timely_handler",
    "exits_with_idle_thread",
    "forks_before_start",
];

/// A scenario's surroundings: the folders of a loader and a driver, and one for the driver's records.
struct Setup {
    loader: PathBuf,
    scratch: Scratch,
}

impl Setup {
    fn adjust(&self, mut command: Command) -> Command {
        let path = env::join_paths([&self.loader, &cache().join(LIBRARIES)]).unwrap();
        command.current_dir(self.scratch.path()).env("LD_LIBRARY_PATH", path).envs([
            ("NEOReadDebugKeys", "1"),
            ("SetCommandStreamReceiver", "1"),
            ("ProductFamilyOverride", "tgllp"),
        ]);
        command
    }

    fn command(&self, way: Way, scenario: &str) -> Command {
        self.adjust(way.command(&Driver::named("no-driver"), &[&*program(), scenario]))
    }

    fn check_program(&self, options: &[&str], program: &[&str]) -> Checked {
        check_with(self.adjust(lastcall(&Driver::named("no-driver"))), options, program)
    }

    fn check(&self, options: &[&str], scenario: &str) -> Checked {
        self.check_program(options, &[&*program(), scenario])
    }

    fn assert_protected(&self, scenario: &str, expected: &str) {
        for way in Way::PROTECTED {
            assert_prints(&mut self.command(way, scenario), expected);
        }
    }
}

fn compile_with_level_zero(compiler: &str, file: &str, name: &str, more: &[&str]) -> String {
    let include = format!("-I{}", cache().join("level-zero/usr/include").display());
    let libraries = format!("-L{}", cache().join(LIBRARIES).display());
    // The stand-in lacks most functions.
    let options = [&*include, &libraries, "-lze_loader", "-Wl,-z,lazy", "-pthread", "-ldl"];
    compile(compiler, file, name, &[&options, more].concat())
}

fn program() -> String {
    compile_with_level_zero("cc", "level_zero.c", "level_zero", &[])
}

fn stand_in(define: &str) -> PathBuf {
    let options = ["-shared", "-fPIC", "-Wl,-soname,libze_loader.so.1", &format!("-D{define}")];
    let name = format!("ze-{define}/libze_loader.so.1");
    Path::new(&compile("cc", "small_level_zero.c", &name, &options)).parent().unwrap().into()
}

pub fn trials() -> Vec<Trial> {
    type Loader = (&'static str, fn() -> PathBuf);
    let mut trials = Vec::new();
    let mut add = |(prefix, loader): Loader, name: &str, test: Box<dyn Fn(&Setup) + Send>| {
        trials.push(Trial::test(format!("level-zero-{prefix}::{name}"), move || {
            test(&Setup { loader: loader(), scratch: Scratch::new() });
            Ok(())
        }));
    };
    macro_rules! add {
        ($loader:expr => $($test:ident),*) => {{ $(add($loader, stringify!($test), Box::new($test));)* }};
    }
    let old: Loader = ("1.8", || cache().join(LIBRARIES));
    let new: Loader = ("1.33", || cache().join("level-zero-1.33/lib"));
    for &(scenario, rule, call, output) in FAULTS {
        let test = move |setup: &Setup| {
            let checked = setup.check(&["--failed-calls"], scenario);
            let last = checked.only(rule)["stacks"].as_array().unwrap().last().unwrap();
            assert_eq!((&last["call"], &*checked.finished.stdout), (&call.into(), output));
        };
        add(new, &format!("{rule}_when_it_{scenario}").replace('-', "_"), Box::new(test));
    }
    for &scenario in LOOK_ALIKES {
        let test = move |setup: &Setup| setup.check(&["--failed-calls"], scenario).assert_clean();
        add(new, &format!("no_finding_when_it_{scenario}"), Box::new(test));
    }
    add!(new => memory_is_counted);
    add!(new => every_kind_of_object_can_leak, kernel_ends_with_its_module, hang_is_found);
    for loader in [old, new] {
        add!(loader => late_release_is_named_and_cured, busy_workers_are_named_and_cured);
        add!(loader => protect_works_late, example_releases_in_order);
    }
    add!(("standin", || stand_in("NEW")) => unfinished_work_is_found_and_waited_for);
    add!(("standin", || stand_in("OLD")) => work_that_cannot_be_waited_for_is_reported);
    only_if(old.1().exists() && new.1().exists(), trials)
}

fn every_kind_of_object_can_leak(setup: &Setup) {
    let checked = setup.check(&[], "leaks_everything");
    let leaks = checked.findings("leak");
    let kinds = leaks.iter().map(|leak| leak["object"]["kind"].as_str().unwrap());
    let expected = "context,queue,command list,module,kernel,memory object,event pool,event,fence";
    assert_eq!(BTreeSet::from_iter(kinds), expected.split(',').collect(), "{checked}");
    assert_eq!(leaks[0]["object"]["api"], "Level Zero");
}

fn kernel_ends_with_its_module(setup: &Setup) {
    let checked = setup.check(&["--allow", "leak"], "launches_without_module");
    assert_eq!(checked.only("use-after-release")["object"]["kind"], "kernel");
}

fn hang_is_found(setup: &Setup) {
    let checked = setup.check(&["--timeout", "5"], "hangs");
    assert_eq!(checked.only("hang")["last_calls"][0]["calls"][3], "zeContextDestroy");
}

fn late_release_is_named_and_cured(setup: &Setup) {
    let line = format!("level_zero.c:{})", line_of("level_zero.c", "= zeCommandListDestroy(list)"));
    for scenario in ["stops_in_elf_destructor", "stops_in_early_handler"] {
        setup.check(&[], scenario).assert_opens_with(&["late-call: zeCommandListDestroy", &line]);
        setup.assert_protected(scenario, "0\n");
    }

    let crashing = "stops_context_first_in_elf_destructor";
    assert!(!run(&mut setup.command(Way::Alone, crashing), LIMIT).success());
    let checked = setup.check(&[], crashing);
    checked.assert_opens_with(&["use-after-release: zeMemFree", "stop_context_first"]);
    checked.assert_found("late-call", "stop_context_first");
    setup.assert_protected(crashing, "0\n");
    let mut without = setup.command(Way::Run, crashing);
    assert!(!run(without.env("LASTCALL_TEST_WITHOUT", "level-zero-contexts"), LIMIT).success());
}

fn busy_workers_are_named_and_cured(setup: &Setup) {
    let checked = setup.check(&[], "exits_with_busy_workers");
    let is_worker = |it: &&serde_json::Value| has_frame(it, "used", "allocate_for_ever");
    assert!(checked.findings("thread-at-exit").iter().any(is_worker), "{checked}");
    for _ in 0..3 {
        setup.assert_protected("exits_with_busy_workers", "");
    }
}

fn protect_works_late(setup: &Setup) {
    assert_prints(&mut setup.command(Way::Inside, "protects_late"), "0\n");
}

fn example_releases_in_order(setup: &Setup) {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    let library = c_library().to_str().unwrap();
    let folder = format!("-Wl,-rpath,{}", c_library().parent().unwrap().display());
    let options = ["-std=c++17", &format!("-I{root}/capi/include"), library, &folder];
    let file = format!("{root}/examples/level_zero.cpp");
    let example = compile_with_level_zero("c++", &file, "level_zero_example", &options);
    setup.check_program(&[], &[&example]).assert_clean();
}

fn unfinished_work_is_found_and_waited_for(setup: &Setup) {
    for (scenario, function) in
        [("exits_with_queued_work", "submit"), ("exits_with_appended_work", "fill")]
    {
        assert_prints(&mut setup.command(Way::Alone, scenario), "ended busy\n");
        setup.check(&[], scenario).assert_found("in-flight-at-exit", function);
        assert_eq!(with_deadline(setup, scenario).stdout, "ended idle\n");
    }
    setup.check(&["--allow", "leak"], "exits_after_unawaited_work").assert_clean();
}

fn work_that_cannot_be_waited_for_is_reported(setup: &Setup) {
    assert!(with_deadline(setup, "exits_with_appended_work").stderr.contains("still busy"));
}

/// With a layer on, the driver's exit handler runs after all, and says whether it was idle.
fn with_deadline(setup: &Setup, scenario: &str) -> Finished {
    let mut command = setup.adjust(lastcall(&Driver::named("no-driver")));
    command.env("ZE_ENABLE_TRACING_LAYER", "1");
    protect_with(command, &["--deadline", "5"], &[&*program(), scenario])
}

fn memory_is_counted(setup: &Setup) {
    let lastcall = setup.adjust(lastcall(&Driver::named("no-driver")));
    let counted = crate::memory::count_with(lastcall, &[&*program(), "holds_memory"]);
    assert_eq!(counted.in_use("held"), [7 << 20, 8 << 20], "{counted}");
    assert_eq!(counted.in_use("peak"), [17 << 20, 8 << 20], "{counted}");
}
