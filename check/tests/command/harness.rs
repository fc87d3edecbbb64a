//! Builds the programs in `tests/programs`, and runs the command on them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{env, fmt, fs};

use serde_json::Value;
use testkit::{Driver, Finished, Scratch, Trial, fixtures, run};

/// A test that has not ended by then has hung.
pub const LIMIT: Duration = Duration::from_secs(120);

/// No protected program takes this long, even on a busy machine. A thread that is held takes longer.
const STALL: Duration = Duration::from_secs(9);

pub type Test = (&'static str, fn(&Driver));

/// The functions of this name, as [`Test`]s.
macro_rules! tests {
    ($($function:ident),* $(,)?) => { [$((stringify!($function), $function as fn(&Driver))),*] };
}
pub(crate) use tests;

/// A trial of each test on each driver.
pub fn on(drivers: &[Driver], tests: &[Test]) -> Vec<Trial> {
    let trial = |driver: &Driver, &(name, test): &Test| {
        driver.trial(name, move |driver| {
            test(driver);
            Ok(())
        })
    };
    let drivers = drivers.iter().filter(|driver| driver.is_selected());
    drivers.flat_map(|driver| tests.iter().map(move |test| trial(driver, test))).collect()
}

/// A packed test binary finds the command in `bin`, beside its own folder.
pub fn lastcall_path() -> PathBuf {
    let packed =
        env::current_exe().unwrap().parent().unwrap().with_file_name("bin").join("lastcall");
    if packed.exists() { packed } else { env!("CARGO_BIN_EXE_lastcall").into() }
}

pub fn lastcall(driver: &Driver) -> Command {
    let mut command = Command::new(lastcall_path());
    command.envs(driver.env_without_door()).env("DOOR_ALLOW", "context-loss");
    command
}

/// The C library. A packed test binary finds it in `lib`, and any other has cargo build it.
pub fn c_library() -> &'static Path {
    static FOUND: OnceLock<PathBuf> = OnceLock::new();
    FOUND.get_or_init(|| {
        let own = env::current_exe().unwrap();
        let packed = own.parent().unwrap().with_file_name("lib").join("liblastcall.so.0");
        if packed.exists() {
            return packed;
        }
        let prefix = fixtures().join(format!("check/c-library-{}", std::process::id()));
        let mut install = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../capi/install"));
        let finished = run(install.arg("--debug").arg(&prefix), 10 * LIMIT);
        assert!(finished.success(), "{finished}");
        // Another test process may be running the old one.
        let library = fixtures().join("check/liblastcall.so.0");
        fs::rename(prefix.join("lib/liblastcall.so.0"), &library).unwrap();
        fs::remove_dir_all(prefix).unwrap();
        library
    })
}

/// Where the project's scripts install what the tests use.
pub fn cache() -> PathBuf {
    let home = || Path::new(&env::var_os("HOME").unwrap_or_default()).join(".cache");
    env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("lastcall")
}

/// A way to run a program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Alone,
    Run,
    /// It calls `lastcall_protect` first, as the test programs do if `PROTECT_WITH` is set.
    Inside,
}

impl Way {
    pub const PROTECTED: [Self; 2] = [Self::Run, Self::Inside];

    pub fn command(self, driver: &Driver, program: &[impl AsRef<OsStr>]) -> Command {
        let mut command = match self {
            Self::Run => Command::new(lastcall_path()),
            _ => Command::new(&program[0]),
        };
        match self {
            Self::Alone => &mut command,
            Self::Run => command.args(["run", "--"]).arg(&program[0]),
            Self::Inside => command.env("PROTECT_WITH", c_library()),
        };
        command.args(&program[1..]);
        command.envs(driver.env_without_door()).env("DOOR_ALLOW", "context-loss");
        command
    }

    pub fn run(self, driver: &Driver, program: &[impl AsRef<OsStr>]) -> Finished {
        run(&mut self.command(driver, program), LIMIT)
    }
}

/// Asserts that the program succeeds with this output, however it is protected, and that lastcall
/// says nothing and does not stall it.
#[track_caller]
pub fn assert_protected(driver: &Driver, program: &[impl AsRef<OsStr>], expected: &str) {
    for way in Way::PROTECTED {
        let mut command = way.command(driver, program);
        let start = Instant::now();
        assert_prints(&mut command, expected);
        // A card makes the contexts of parallel tests one at a time.
        let is_card = matches!(driver.name(), "cuda" | "nvidia-opencl");
        assert!(start.elapsed() < STALL || is_card, "{command:?} stalled");
    }
}

/// The same for a program that is first seen to go wrong alone.
#[track_caller]
pub fn assert_cured(driver: &Driver, program: &[impl AsRef<OsStr>], expected: &str) {
    let alone = Way::Alone.run(driver, program);
    assert!(!alone.success() || alone.stdout != expected, "there is nothing to cure: {alone}");
    assert_protected(driver, program, expected);
}

#[track_caller]
pub fn assert_prints(command: &mut Command, expected: &str) {
    let finished = run(command, LIMIT);
    let program: Vec<_> = [command.get_program()].into_iter().chain(command.get_args()).collect();
    let outcome = (status(&finished), &*finished.stdout);
    assert_eq!(outcome, (Some(0), expected), "{program:?}: {finished}");
    assert!(!finished.stderr.contains("lastcall: "), "{program:?}: {finished}");
}

/// Whether this command succeeds, for the tests that need a tool.
pub fn works(command: &[impl AsRef<OsStr>]) -> bool {
    Command::new(&command[0]).args(&command[1..]).output().is_ok_and(|it| it.status.success())
}

/// Marks the trials as ignored unless `is_possible`.
pub fn only_if(is_possible: bool, trials: Vec<Trial>) -> Vec<Trial> {
    let mark = |trial: Trial| if is_possible { trial } else { trial.with_ignored_flag(true) };
    trials.into_iter().map(mark).collect()
}

/// Copies with `cp`: a file that this process held open for writing could not be run by its forks.
pub fn copy(from: impl AsRef<Path>, to: &Path) {
    assert!(Command::new("cp").arg(from.as_ref()).arg(to).status().unwrap().success());
}

/// The sources, in the checkout that this was built in, or else in the one that it runs in.
pub fn source(name: &str) -> PathBuf {
    let crates = [Path::new(env!("CARGO_MANIFEST_DIR")), Path::new("check")];
    let found = crates
        .iter()
        .map(|folder| folder.join("tests/programs").join(name))
        .find(|path| path.exists());
    std::path::absolute(found.expect("check/tests/programs")).unwrap()
}

/// The number of the first line of a source that has this text.
pub fn line_of(name: &str, text: &str) -> usize {
    fs::read_to_string(source(name)).unwrap().lines().position(|line| line.contains(text)).unwrap()
        + 1
}

/// Compiles `tests/programs/{file}` to `name`, and returns its path.
///
/// That is done once, since a program whose file is replaced while it runs has no symbols.
pub fn compile(compiler: &str, file: &str, name: &str, options: &[&str]) -> String {
    static BUILT: Mutex<BTreeMap<String, Arc<OnceLock<String>>>> = Mutex::new(BTreeMap::new());
    let key = format!("{name} {file} {options:?}");
    let built = BUILT.lock().unwrap().entry(key).or_default().clone();
    built.get_or_init(|| compile_anew(compiler, file, name, options)).clone()
}

fn compile_anew(compiler: &str, file: &str, name: &str, options: &[&str]) -> String {
    let program = fixtures().join("check").join(name);
    fs::create_dir_all(program.parent().unwrap()).unwrap();
    // Another test may be running the old one.
    let maker = format!("{}-{:?}", std::process::id(), std::thread::current().id());
    let draft = program.with_extension(maker.replace(['(', ')'], ""));
    let mut command = Command::new(compiler);
    command.args((compiler != "nvcc").then_some("-Wall"));
    command.args(["-g", "-o"]).arg(&draft).arg(source(file)).args(options);
    let finished = run(&mut command, LIMIT);
    assert!(finished.success(), "{command:?}: {finished}");
    fs::rename(draft, &program).unwrap();
    program.to_str().unwrap().to_owned()
}

/// `scenarios.cpp`, linked against this driver's API.
pub fn scenarios(driver: &Driver) -> &'static str {
    static BUILT: [OnceLock<String>; 2] = [const { OnceLock::new() }; 2];
    BUILT[usize::from(driver.is_cuda())].get_or_init(|| {
        let (api, library) = match driver.is_cuda() {
            true => ("cuda", fixtures().join("standin/libcuda.so.1").display().to_string()),
            false => ("opencl", "-l:libOpenCL.so.1".into()),
        };
        let backend = format!("-DBACKEND=\"{api}.h\"");
        // Intel's driver brings a newer C++ runtime, and fails to load beside the system's.
        let runtime = "-static-libstdc++";
        compile(
            "c++",
            "scenarios.cpp",
            api,
            &["-std=c++17", "-pthread", runtime, &backend, &library, "-ldl"],
        )
    })
}

/// What `lastcall check` made of a program.
pub struct Checked {
    pub finished: Finished,
    pub json: Value,
}

pub fn check_with(
    mut lastcall: Command,
    options: &[&str],
    program: &[impl AsRef<OsStr>],
) -> Checked {
    let scratch = Scratch::new();
    let file = scratch.path().join("findings.json");
    lastcall.args(["check", "--json"]).arg(&file).args(options).arg("--").args(program);
    let finished = run(&mut lastcall, LIMIT);
    let json = serde_json::from_slice(&fs::read(file).unwrap_or_default());
    Checked { json: json.unwrap_or_else(|error| panic!("{error}: {finished}")), finished }
}

pub fn check(driver: &Driver, options: &[&str], scenario: &str) -> Checked {
    check_with(lastcall(driver), options, &[scenarios(driver), scenario])
}

pub fn protect_with(
    mut lastcall: Command,
    options: &[&str],
    program: &[impl AsRef<OsStr>],
) -> Finished {
    run(lastcall.arg("run").args(options).arg("--").args(program), LIMIT)
}

pub fn status(finished: &Finished) -> Option<i32> {
    finished.status?.code()
}

impl Checked {
    pub fn findings(&self, rule: &str) -> Vec<&Value> {
        self.json["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|finding| finding["rule"] == rule)
            .collect()
    }

    pub fn rules(&self) -> BTreeSet<&str> {
        let findings = self.json["findings"].as_array().unwrap();
        findings.iter().map(|finding| finding["rule"].as_str().unwrap()).collect()
    }

    /// Asserts that this is the one finding, and returns it.
    #[track_caller]
    pub fn only(&self, rule: &str) -> &Value {
        assert_eq!((self.rules(), self.findings(rule).len()), ([rule].into(), 1), "{self}");
        assert_eq!(status(&self.finished), Some(1), "{self}");
        self.findings(rule)[0]
    }

    /// Asserts that `rule` was broken by a call from `function`.
    #[track_caller]
    pub fn assert_found(&self, rule: &str, function: &str) {
        assert!(
            self.findings(rule).iter().any(|finding| has_frame(finding, "used", function)),
            "{self}"
        );
    }

    /// Asserts that the first five lines of the report have each of these texts.
    #[track_caller]
    pub fn assert_opens_with(&self, texts: &[&str]) {
        let report =
            self.finished.stderr.lines().skip_while(|line| !line.starts_with("lastcall: "));
        let opening = Vec::from_iter(report.take(5)).join("\n");
        for text in texts {
            assert!(opening.contains(text), "no {text:?}: {self}");
        }
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        assert_eq!((status(&self.finished), self.rules()), (Some(0), [].into()), "{self}");
        assert!(self.finished.stderr.ends_with("the program exited with status 0\n"), "{self}");
    }
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.finished.fmt(f)
    }
}

pub fn frames<'a>(finding: &'a Value, role: &'a str) -> impl Iterator<Item = &'a Value> {
    let stacks =
        finding["stacks"].as_array().unwrap().iter().filter(move |stack| stack["role"] == role);
    stacks.flat_map(|stack| stack["frames"].as_array().unwrap())
}

pub fn has_frame(finding: &Value, role: &str, function: &str) -> bool {
    frames(finding, role)
        .any(|frame| frame["function"].as_str().is_some_and(|name| name.starts_with(function)))
}
