//! Builds the examples, starts each in its host, and judges the run: its status, its output, the
//! guard's report, and what passed the driver's door.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use lastcall::testing::{self, ExitTest, Run};
use testkit::{Backend, DoorLog, Driver, Failed, Scratch, Trial};

/// The folder of built examples. A pack has it among its fixtures.
static BUILT: LazyLock<Result<PathBuf, String>> = LazyLock::new(|| {
    let packed = env::var_os("LASTCALL_TEST_FIXTURES").map(|it| Path::new(&it).join("hosts"));
    if let Some(folder) = packed.filter(|folder| folder.exists()) {
        return std::path::absolute(folder).map_err(|error| error.to_string());
    }
    let temporary = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/hosts/build"));
    build.arg(temporary.join("hosts")).env("CARGO_TARGET_DIR", temporary.join(".."));
    match build.output() {
        Ok(output) if output.status.success() => Ok(temporary.join("hosts")),
        Ok(output) => Err(String::from_utf8_lossy(&output.stderr).into()),
        Err(error) => Err(error.to_string()),
    }
});

#[derive(Clone, Copy)]
pub enum Host {
    /// This executable.
    Program(&'static str),
    /// This ending of `plugin/host.c`.
    Plugin(&'static str),
    /// This ending of `python/endings.py`.
    Python(&'static str),
    PyTorch,
    Julia,
}

impl Host {
    /// Why it cannot run here, for the hosts that are optional.
    fn lack(self, driver: Driver) -> Option<&'static str> {
        let pytorch = "import importlib.util as u; print(bool(u.find_spec('torch')))";
        match self {
            Self::PyTorch if driver.name() != "cuda" => Some("needs a real card"),
            Self::PyTorch if ask_python(pytorch) != "True" => Some("needs PyTorch"),
            Self::Julia if julia().is_none() => Some("needs Julia"),
            _ => None,
        }
    }

    fn command(self, built: &Path, driver: &Driver) -> Command {
        let file = |name| OsString::from(built.join(name));
        let words = match self {
            Self::Program(name) => match (name, driver.name()) {
                // Oclgrind is not thread-safe, and these are the program's own calls.
                ("existing_opencl3", "oclgrind") => vec![file(name), "1".into()],
                ("existing_cudarc", "standin") => vec![file(name), "--no-cublas".into()],
                _ => vec![file(name)],
            },
            Self::Plugin(ending) => {
                let [plugin, copy] = ["libplugin.so", "libplugin-copy.so"].map(file);
                vec![file("plugin_host"), ending.into(), plugin, copy]
            }
            Self::Python(ending) => vec!["python3".into(), file("endings.py"), ending.into()],
            Self::PyTorch => vec!["python3".into(), file("pytorch.py")],
            Self::Julia => {
                let julia = julia().unwrap_or_else(|| "julia".into());
                let options = ["--startup-file=no", "--optimize=0"].map(OsString::from);
                [[julia].as_slice(), &options, &["ending.jl", "libjulia_scaler.so"].map(file)]
                    .concat()
            }
        };
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        for (name, mut value) in driver.env() {
            // A program that links to the loader reaches the forwarding door only by preloading.
            if name == "OPENCL_DYLIB_PATH" && matches!(self, Self::Program("static_context")) {
                command.env("LD_PRELOAD", &value);
            }
            // The older Intel drivers put the system's folders on the library path, where a Python
            // from elsewhere would find the system's libpython before its own.
            let hides_python = matches!(driver.name(), "intel2021" | "intel2023");
            if name == "LD_LIBRARY_PATH" && hides_python && matches!(self, Self::Python(_)) {
                let own = ask_python("import sysconfig; print(sysconfig.get_config_var('LIBDIR'))");
                value = [own.into(), value].join(":".as_ref());
            }
            command.env(name, value);
        }
        command
    }
}

/// What a line of Python prints, which is nothing if it cannot run.
fn ask_python(line: &str) -> String {
    let output = Command::new("python3").args(["-c", line]).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).trim().into()).unwrap_or_default()
}

fn julia() -> Option<OsString> {
    let path = env::var_os("PATH")?;
    let mut files = env::split_paths(&path).map(|folder| folder.join("julia"));
    files.find(|file| file.is_file()).map(Into::into)
}

/// One way for a host to end.
#[derive(Clone)]
pub struct Ending {
    name: &'static str,
    host: Host,
    backend: Option<Backend>,
    status: i32,
    is_cold: bool,
    output: Vec<&'static str>,
}

impl Ending {
    pub fn new(name: &'static str, host: Host) -> Self {
        Self { name, host, backend: None, status: 0, is_cold: false, output: Vec::new() }
    }

    pub fn on(self, backend: Backend) -> Self {
        Self { backend: Some(backend), ..self }
    }

    pub fn status(self, status: i32) -> Self {
        Self { status, ..self }
    }

    /// It starts with an empty kernel cache, so that it exits while the driver compiles.
    pub fn cold(self) -> Self {
        Self { is_cold: true, ..self }
    }

    pub fn prints(mut self, text: &'static str) -> Self {
        self.output.push(text);
        self
    }

    pub fn trial(&self, driver: Driver) -> Option<Trial> {
        if self.backend.is_some_and(|backend| driver.backend() != Some(backend)) {
            return None;
        }
        let ending = self.clone();
        let trial = driver.trial(self.name, move |driver| ending.judge(driver));
        let Some(lack) = self.host.lack(driver) else { return Some(trial) };
        eprintln!("{} is ignored: it {lack}", trial.name());
        Some(trial.with_ignored_flag(true))
    }

    fn judge(&self, driver: &Driver) -> Result<(), Failed> {
        let built = BUILT.as_ref().map_err(|why| format!("the examples did not build:\n{why}"))?;
        let scratch = Scratch::new();
        let (log, output) = (scratch.path().join("door.log"), self.output.clone());
        let mut test = ExitTest::new()
            .runs(1)
            .status(self.status)
            .env("DOOR_LOG", &log)
            // On a loaded machine a build can outlast the default, which is not what is tested.
            .env("LASTCALL_DEADLINE", "100")
            .time_limit(Duration::from_secs(300))
            // Leaving handles to the guard is the point of most endings.
            .allow(testing::Ending::Leaked)
            .check(move |run| check_output(run, &output))
            .check(move |_| DoorLog::read(&log).check());
        if self.is_cold {
            let caches = driver.cold_cache_env(scratch.path());
            test = caches.into_iter().fold(test, |test, (name, _)| test.empty_dir(name));
        }
        let summary = test.run_command(&mut self.host.command(built, driver));
        if summary.first_bad().is_some() { Err(summary.into()) } else { Ok(()) }
    }
}

fn check_output(run: &Run, output: &[&str]) -> Result<(), String> {
    // An explicit shutdown's report is not among the guard's, and a thread's exception sets no status.
    if let Some(text) = ["scaler: ", "Traceback"].iter().find(|&text| run.stderr().contains(text)) {
        return Err(format!("standard error has {text:?}"));
    }
    let missing = output.iter().find(|&text| !run.stdout().contains(text));
    missing.map_or(Ok(()), |text| Err(format!("{text:?} was never printed")))
}
