//! Turns endings into trials, one for each driver, and judges each run: its status, its buffered
//! output, the guard's report, and what passed the driver's door.

// Each of the three executables uses its own part of this module.
#![allow(dead_code, unused_imports, unused_macros)]

use std::env;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use lastcall::testing::{self, ExitTest, Run};
use testkit::{DoorLog, Driver, Failed, Scratch, Trial};

use crate::{host, rig};

/// Names the ending that a child is to run.
const ENDING: &str = "LASTCALL_TEST_ENDING";
/// If set, the trials that only measure are listed too: the peers, and the known holes.
const MEASURE: &str = "LASTCALL_TEST_MEASURE";
/// A command to run each child under, such as valgrind.
const WRAPPER: &str = "LASTCALL_TEST_WRAPPER";

/// One way for a process to end. Unless `body` ends the process, `main` returns after it.
#[derive(Clone)]
pub struct Ending {
    name: &'static str,
    body: fn(),
    status: i32,
    runs: u32,
    time_limit: Option<Duration>,
    is_cold: bool,
    has_peer: bool,
    uses_driver: bool,
    only_measured_on: &'static [&'static str],
    releases: Releases,
    env: Vec<(&'static str, &'static str)>,
    output: Vec<(&'static str, bool)>,
}

/// What the driver's door must have seen by the end.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Releases {
    /// Objects were made, and all of them released.
    All,
    /// The same, if any were made.
    AllIfAny,
    /// The context was left alone.
    NotTheContext,
    /// No guard ran, so the context is still there, and nothing says otherwise.
    Unguarded,
}

/// An [`Ending`] named after its function.
macro_rules! ending {
    ($module:ident::$name:ident) => {
        $crate::judge::Ending::new(stringify!($name), $module::$name)
    };
}
pub(crate) use ending;

impl Ending {
    pub fn new(name: &'static str, body: fn()) -> Self {
        Self {
            name,
            body,
            status: host::STATUS.into(),
            runs: 2,
            time_limit: None,
            is_cold: false,
            has_peer: true,
            uses_driver: true,
            only_measured_on: &[],
            releases: Releases::All,
            // On a loaded machine a build can outlast the default, which is not what is tested.
            env: vec![("LASTCALL_DEADLINE", "100")],
            output: vec![(host::C_OUTPUT, true), (host::RUST_OUTPUT, true)],
        }
    }

    pub fn status(self, status: i32) -> Self {
        Self { status, ..self }
    }

    /// It takes seconds, so an ordinary test run makes it once.
    pub fn long(self) -> Self {
        Self { runs: 1, ..self }
    }

    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit: Some(time_limit), ..self }
    }

    /// It starts with an empty kernel cache.
    pub fn cold(self) -> Self {
        Self { is_cold: true, ..self }
    }

    /// It is about something that the peers do not have.
    pub fn ours_only(self) -> Self {
        Self { has_peer: false, ..self }
    }

    /// It loads no driver, so it is listed once, under the stand-in.
    pub fn without_driver(self) -> Self {
        Self { uses_driver: false, ..self.ours_only().may_make_nothing() }
    }

    /// Nothing is promised on these drivers, or on any for `*`, so there it is only measured.
    pub fn only_measured_on(self, drivers: &'static [&'static str]) -> Self {
        Self { only_measured_on: drivers, ..self }
    }

    /// The guard must leave objects unreleased, and say so.
    pub fn abandons(self) -> Self {
        Self { releases: Releases::NotTheContext, ..self }
    }

    /// The process ends in a way that runs no guard.
    pub fn unguarded(self) -> Self {
        Self { releases: Releases::Unguarded, ..self }
    }

    /// It may end before the first object is made.
    pub fn may_make_nothing(self) -> Self {
        Self { releases: Releases::AllIfAny, ..self }
    }

    pub fn env(mut self, name: &'static str, value: &'static str) -> Self {
        self.env.push((name, value));
        self
    }

    pub fn prints(mut self, text: &'static str) -> Self {
        self.output.push((text, true));
        self
    }

    pub fn never_prints(mut self, text: &'static str) -> Self {
        self.output.push((text, false));
        self
    }

    fn trials(&self, driver: Driver) -> Vec<Trial> {
        if !self.uses_driver && driver.name() != "standin" {
            return Vec::new();
        }
        let measures = env::var_os(MEASURE).is_some();
        let trial = |name: &str, on_peer| {
            let ending = self.clone();
            driver.trial(name, move |driver| ending.judge(driver, on_peer))
        };
        let mut ours = trial(self.name, false);
        if !measures && self.only_measured_on.iter().any(|name| ["*", driver.name()].contains(name))
        {
            ours = ours.with_ignored_flag(true);
        }
        let peer =
            (measures && self.has_peer).then(|| trial(&format!("peer::{}", self.name), true));
        [ours].into_iter().chain(peer).collect()
    }

    fn judge(&self, driver: &Driver, on_peer: bool) -> Result<(), Failed> {
        let scratch = Scratch::new();
        let log = scratch.path().join("door.log");
        let mut command = this_executable();
        command.env(ENDING, self.name).envs(self.env.iter().copied());
        // A peer may hang, and each time the matrix waits this long.
        let usual_limit = Duration::from_secs(if on_peer { 30 } else { 300 });
        let limit = self.time_limit.unwrap_or(usual_limit);
        let mut test = ExitTest::new().runs(self.runs).status(self.status).time_limit(limit);
        if on_peer {
            command.envs(driver.env_without_door()).env(rig::ON_PEER, "1");
        } else {
            command.envs(driver.env()).env("DOOR_LOG", &log);
            let releases = self.releases;
            test = test.check(move |run| check_releases(run, &log, releases));
        }
        if self.is_cold {
            let caches = driver.cold_cache_env(scratch.path());
            test = caches.into_iter().fold(test, |test, (name, _)| test.empty_dir(name));
        }
        let output = self.output.clone();
        test = test.check(move |run| check_output(run, &output)).allow(testing::Ending::Leaked);
        if self.releases == Releases::NotTheContext {
            test = test.allow(testing::Ending::Abandoned);
        }
        if self.status == 101 {
            test = test.allow(testing::Ending::Panicked);
        }
        let summary = test.run_command(&mut command);
        if summary.first_bad().is_some() { Err(summary.into()) } else { Ok(()) }
    }
}

fn this_executable() -> Command {
    let wrapper = env::var(WRAPPER).unwrap_or_default();
    let mut words = wrapper.split_whitespace().map(Into::into).chain(env::current_exe());
    let mut command = Command::new(words.next().expect("the test binary's path"));
    command.args(words);
    command
}

fn check_output(run: &Run, output: &[(&str, bool)]) -> Result<(), String> {
    match output.iter().find(|&&(text, is_due)| run.stdout().contains(text) != is_due) {
        Some((text, true)) => Err(format!("{text} never arrived")),
        Some((text, false)) => Err(format!("{text} was printed")),
        None => Ok(()),
    }
}

fn check_releases(run: &Run, log: &Path, releases: Releases) -> Result<(), String> {
    let door = DoorLog::read(log);
    let _ = std::fs::remove_file(log);
    if releases == Releases::AllIfAny && door.created().is_empty() {
        return door.check_order();
    }
    if releases == Releases::Unguarded {
        let is_untouched = run.reports().is_empty() && door.leaked().contains(&"context");
        return if is_untouched { door.check_order() } else { Err("a guard ran".into()) };
    }
    if run.reports().len() != 1 {
        return Err(format!("{} reports were written, not one", run.reports().len()));
    }
    if releases != Releases::NotTheContext {
        return door.check();
    }
    door.check_order()?;
    if !door.leaked().contains(&"context") {
        return Err("the context was released while it was in use".into());
    }
    let says_so = run.stderr().contains("lastcall: unclean exit");
    if says_so { Ok(()) } else { Err("objects were abandoned silently".into()) }
}

/// The whole of `main`: in a child one ending, and otherwise the test runner.
pub fn main(endings: &[Ending]) -> ExitCode {
    let Ok(name) = env::var(ENDING) else {
        let on = |driver| endings.iter().flat_map(move |ending| ending.trials(driver));
        let trials = Driver::selected().into_iter().flat_map(on).collect();
        testkit::run_trials(trials)
    };
    let ending = endings.iter().find(|ending| ending.name == name);
    host::buffer_output();
    (ending.unwrap_or_else(|| panic!("no ending is named {name}")).body)();
    ExitCode::from(host::STATUS)
}
