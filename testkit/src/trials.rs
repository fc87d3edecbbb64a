//! A test function, the drivers that it wants, and how its child process is judged.

use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use crate::{Backend, CASE, DoorLog, Driver, Failed, Scratch, Trial, run};

#[derive(Clone, Debug)]
enum Wanted {
    All,
    Backend(Backend),
    Named(Vec<Driver>),
}

/// One test. It becomes a trial named `driver::name` for each driver that it wants.
#[derive(Clone, Debug)]
pub struct Case {
    name: String,
    function: fn(),
    wanted: Wanted,
    env: Vec<(String, OsString)>,
    checks_door: bool,
    cold: bool,
    limit: Duration,
}

impl Case {
    /// A case for every single driver.
    pub fn new(name: impl Into<String>, function: fn()) -> Self {
        Self {
            name: name.into(),
            function,
            wanted: Wanted::All,
            env: Vec::new(),
            checks_door: true,
            cold: false,
            limit: Duration::from_secs(120),
        }
    }

    /// Only on the CUDA drivers.
    pub fn cuda(self) -> Self {
        Self { wanted: Wanted::Backend(Backend::Cuda), ..self }
    }

    /// Only on the OpenCL drivers.
    pub fn opencl(self) -> Self {
        Self { wanted: Wanted::Backend(Backend::OpenCl), ..self }
    }

    /// Only on these drivers, which may be `everything` or broken ones. With none, the case
    /// makes no trial, and is run only through [`Case::command`].
    pub fn on(self, drivers: &[&str]) -> Self {
        let drivers = drivers.iter().map(|name| Driver::named(name)).collect();
        Self { wanted: Wanted::Named(drivers), ..self }
    }

    /// Sets a variable in the child, over the driver's own.
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.push((name.to_owned(), value.into()));
        self
    }

    /// For a case that makes nothing, or leaks on purpose. A violation still aborts it.
    pub fn without_door_check(self) -> Self {
        Self { checks_door: false, ..self }
    }

    /// Gives the driver an empty kernel cache.
    pub fn cold(self) -> Self {
        Self { cold: true, ..self }
    }

    /// Replaces the time limit of two minutes.
    pub fn time_limit(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// This binary, set to run the case on `driver`, for trials that judge the child themselves.
    pub fn command(&self, driver: &Driver) -> Command {
        let mut command = Command::new(std::env::current_exe().expect("the test binary's path"));
        command.envs(driver.env()).env(CASE, &self.name).envs(self.env.iter().cloned());
        command
    }

    /// A trial of the case on a real card under compute-sanitizer, which must find nothing.
    pub fn sanitized(self) -> Option<Trial> {
        sanitized_trial(&self.name.clone(), "all", move |mut command| {
            command.env(CASE, &self.name).envs(self.env);
            let finished = run(&mut command, self.limit);
            if finished.success() { Ok(()) } else { Err(finished.into()) }
        })
    }

    pub(crate) fn run_here(&self) {
        (self.function)();
    }

    pub(crate) fn trials(&self) -> Vec<Trial> {
        let mut drivers = match &self.wanted {
            Wanted::All | Wanted::Backend(_) => Driver::selected(),
            Wanted::Named(drivers) => drivers.clone(),
        };
        drivers.retain(|driver| match self.wanted {
            Wanted::Backend(backend) => driver.backend() == Some(backend),
            _ => driver.is_selected(),
        });
        let trial = |driver: &Driver| {
            let case = self.clone();
            driver.trial(&self.name, move |driver| case.run_in_child(driver))
        };
        drivers.iter().map(trial).collect()
    }

    fn run_in_child(&self, driver: &Driver) -> Result<(), Failed> {
        let scratch = Scratch::new();
        let log = scratch.path().join("door.log");
        let mut command = self.command(driver);
        command.env("DOOR_LOG", &log);
        if self.cold {
            command.envs(driver.cold_cache_env(scratch.path()));
        }
        let finished = run(&mut command, self.limit);
        if !finished.success() {
            return Err(finished.into());
        }
        if std::env::args().any(|argument| argument == "--nocapture" || argument == "--no-capture")
        {
            print!("{}", finished.stdout);
            eprint!("{}", finished.stderr);
        }
        if self.checks_door {
            let checked = DoorLog::read(&log).check();
            checked.map_err(|why| format!("at the driver's door: {why}\n{finished}"))?;
        }
        Ok(())
    }
}

/// A trial on a real card. `judge` is given this binary under compute-sanitizer, which ends with
/// status 9 if it finds a bad access, a leak, or one of these `races` of stream-ordered memory.
pub fn sanitized_trial(
    name: &str,
    races: &'static str,
    judge: impl FnOnce(Command) -> Result<(), Failed> + Send + 'static,
) -> Option<Trial> {
    const TOOL: &str = "compute-sanitizer";
    let driver = Some(Driver::named("cuda")).filter(Driver::is_selected)?;
    let trial = driver.trial(&format!("sanitized::{name}"), move |driver| {
        let mut command = Command::new(TOOL);
        command.args(["--leak-check=full", "--error-exitcode=9", "--track-stream-ordered-races"]);
        command.arg(races).arg(std::env::current_exe()?);
        command.envs(driver.env_without_door()).env("LASTCALL_CACHE", "off");
        judge(command)
    });
    let can_run = driver.availability().is_ok() && Command::new(TOOL).output().is_ok();
    Some(trial.with_ignored_flag(!can_run))
}
