//! The disk cache's property: whatever changes that the compiler can read, a cached build and a
//! fresh one agree.

use std::path::Path;
use std::{env, fs};

use lastcall::Source;
use testkit::{Case, Driver, Failed, Scratch, Trial, case, fixtures};

use super::sources::{stored, storing};
use crate::rig::{self, Rig};

/// What a child prints before the value of its build, and whether that was cached.
const BUILT: &str = "built: ";

pub fn all() -> Vec<Case> {
    vec![case!(cached_and_fresh_builds_agree), child()]
}

/// Sets up one way for `VALUE` to reach the compiler, and returns the source that takes it.
type Way = fn(u32) -> Source;

fn write(file: &str, value: u32) -> String {
    fs::write(file, format!("#define VALUE {value}\n")).unwrap();
    std::path::absolute(file).unwrap().display().to_string()
}

fn with(head: String) -> Source {
    storing(&head, "VALUE")
}

fn here() -> String {
    format!("-I{}", env::current_dir().unwrap().display())
}

/// The cache knows all about these, so it must serve them.
const KNOWN: [Way; 4] = [
    |value| with(format!("#define VALUE {value}")),
    |value| with(String::new()).option(format!("-DVALUE={value}")),
    |value| with("#include <v.h>".into()).header("v.h", format!("#define VALUE {value}")),
    |value| {
        write("v.h", 9 - value);
        with("#include \"v.h\"".into()).header("v.h", format!("#define VALUE {value}"))
    },
];

const THROUGH_FILES: [Way; 10] = [
    |value| with(format!("#include {:?}", write("v.h", value))),
    |value| with(format!("# /* c */ include <{}>", write("v.h", value))),
    |value| with(format!("#inc\\\nlude {:?}", write("v.h", value))),
    |value| with(format!("#import {:?}", write("v.h", value))),
    |value| with(format!("%:include {:?}", write("v.h", value))),
    |value| with("#include NAME".into()).option(format!("-DNAME=<{}>", write("v.h", value))),
    |value| {
        with("#include \"h.h\"".into()).header("h.h", format!("#include {:?}", write("v.h", value)))
    },
    |value| {
        write("v.h", value);
        with("#include <v.h>".into()).option(here())
    },
    |value| {
        write("v.h", value);
        with("#include \"v.h\"".into())
    },
    |value| {
        let file = write("v.h", 0);
        if value == 1 {
            fs::remove_file(&file).unwrap();
        }
        with(format!(
            "#if __has_include({file:?})\n#define VALUE 2\n#else\n#define VALUE 1\n#endif"
        ))
    },
];

fn cached_and_fresh_builds_agree() {
    let (rig, scratch) = (Rig::new(), Scratch::new());
    env::set_current_dir(scratch.path()).unwrap();
    for (number, way) in KNOWN.iter().chain(&THROUGH_FILES).enumerate() {
        let cache = scratch.path().join(number.to_string());
        let is_known = number < KNOWN.len();
        let values: &[u32] = if is_known { &[1, 2, 1] } else { &[1, 2] };
        for (step, &value) in values.iter().enumerate() {
            let source = way(value);
            match rig.context.build(source.clone().cache_in(&cache)) {
                // A build that is not from the cache is a fresh one.
                Ok(program) if is_known => {
                    let found = (stored(&rig, &program, "store"), program.is_from_cache());
                    assert_eq!(found, (value, step == 2), "way {number}");
                }
                Ok(_) => assert!(!cache.exists(), "way {number} was stored"),
                // Not every compiler takes every way.
                Err(error) => assert!(!is_known && rig.context.build(source).is_err(), "{error}"),
            }
        }
    }
}

/// These change what a process reads once, so each build has a process of its own.
pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for driver in Driver::selected() {
        match driver.name() {
            "pocl" | "pocl7" => {
                trials.push(driver.trial("drivers_variable_is_in_the_key", variable))
            }
            "standin" => trials.push(driver.trial("toolkit_is_in_the_key", toolkit)),
            _ => {}
        }
    }
    trials
}

fn child() -> Case {
    case!(build_in_the_working_directory).on(&[])
}

fn build_in_the_working_directory() {
    let rig = Rig::new();
    let head = if rig.is_cuda() { "#include <cuda_fp16.h>" } else { "" };
    let program = rig.context.build(with(head.into()).cache_in("cache")).unwrap();
    println!("{BUILT}{:?}", (stored(&rig, &program, "store"), program.is_from_cache()));
}

/// Builds twice: the first must be compiled, and the second come from the cache.
fn expect_new(
    driver: &Driver,
    folder: &Path,
    setting: (&str, &str),
    value: u32,
) -> Result<(), Failed> {
    for is_from_cache in [false, true] {
        let mut command = child().command(driver);
        let finished =
            testkit::run(command.current_dir(folder).env(setting.0, setting.1), rig::PATIENCE);
        if !finished.stdout.contains(&format!("{BUILT}{:?}", (value, is_from_cache))) {
            return Err(format!("expected {:?}, but {finished}", (value, is_from_cache)).into());
        }
    }
    Ok(())
}

fn variable(driver: &Driver) -> Result<(), Failed> {
    let scratch = Scratch::new();
    expect_new(driver, scratch.path(), ("POCL_EXTRA_BUILD_FLAGS", "-DVALUE=1"), 1)?;
    expect_new(driver, scratch.path(), ("POCL_EXTRA_BUILD_FLAGS", "-DVALUE=2"), 2)
}

fn toolkit(driver: &Driver) -> Result<(), Failed> {
    let scratch = Scratch::new();
    let root = scratch.path();
    let nvrtc = root.join("lib64/libnvrtc.so.13");
    let setting = ("LASTCALL_NVRTC", nvrtc.to_str().unwrap());
    fs::create_dir(root.join("lib64"))?;
    fs::create_dir_all(root.join("include/detail"))?;
    fs::copy(fixtures().join("standin/libnvrtc.so.13"), &nvrtc)?;
    fs::write(root.join("include/cuda_fp16.h"), "#include <detail/value.h>")?;
    for value in [1, 2] {
        fs::write(root.join("include/detail/value.h"), format!("#define VALUE {value}"))?;
        expect_new(driver, root, setting, value)?;
    }
    fs::copy(fixtures().join("nvrtc12/libnvrtc.so.12"), &nvrtc)?;
    let builtins = "libnvrtc-builtins.so.12.9";
    fs::copy(fixtures().join("nvrtc12").join(builtins), root.join("lib64").join(builtins))?;
    expect_new(driver, root, setting, 2)
}
