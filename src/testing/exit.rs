//! The exit test: the same program in many child processes, each ending at another moment.

use std::cell::Cell;
use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, fmt, fs, io, thread};

use super::child::{self, Folder, read_text};
use super::signal::{Progress, Signal};
use super::{Ending, Outcome, Run, Summary, linger, seed};

/// In the child of a closure test: which of the thread's exit tests to run, counted from 0.
const TARGET: &str = "LASTCALL_TEST_CLOSURE";
/// The file that such a child makes when it reaches that test.
const RECEIPT: &str = "LASTCALL_TEST_RECEIPT";
/// The longest that a child lives on after its closure has returned.
const WINDOW: Duration = Duration::from_millis(10);
/// The status of a Rust program whose main thread panicked.
const PANICKED: i32 = 101;

type Check = Box<dyn Fn(&Run) -> Result<(), String> + Send>;

/// Runs a closure or a command in child processes, and classifies each [`Ending`].
///
/// Each run has its own seed, in `LASTCALL_TEST_SEED`, which varies the moment of exit through
/// [`linger`]. When that variable is set for the test itself, only that one run is made.
///
/// A run's descendants are killed at its end, and also if the test is killed.
///
/// ```standalone_crate
/// use lastcall::testing::{Ending, ExitTest};
///
/// let summary = ExitTest::new().runs(3).allow(Ending::Leaked).run(|| {
///     let queue = lastcall::Runtime::new().default_device()?.open()?.new_queue()?;
///     // This worker is still busy when the process exits.
///     std::thread::spawn(move || while queue.upload(&[0u8; 64]).is_ok() {});
///     Ok(())
/// });
/// summary.assert_ok();
/// ```
#[must_use = "nothing is tested until `run` or `run_command` is called"]
pub struct ExitTest {
    runs: u32,
    first_seed: u64,
    time_limit: Duration,
    status: i32,
    allowed: Vec<Ending>,
    env: Vec<(OsString, OsString)>,
    empty_dirs: Vec<OsString>,
    signal: Option<Signal>,
    checks: Vec<Check>,
}

impl ExitTest {
    /// Ten runs of a minute at most, with seeds from 0, that must end clean with status 0.
    pub fn new() -> Self {
        Self {
            runs: 10,
            first_seed: 0,
            time_limit: Duration::from_secs(60),
            status: 0,
            allowed: Vec::new(),
            env: Vec::new(),
            empty_dirs: Vec::new(),
            signal: None,
            checks: Vec::new(),
        }
    }

    /// Sets the number of runs. They are made one after another.
    ///
    /// # Panics
    ///
    /// If it is 0.
    #[track_caller]
    pub fn runs(self, runs: u32) -> Self {
        assert!(runs > 0, "an exit test needs at least one run");
        Self { runs, ..self }
    }

    /// Sets the seed of the first run. The others count up from it.
    pub fn seed(self, first_seed: u64) -> Self {
        Self { first_seed, ..self }
    }

    /// Sets the time after which a run is killed and counts as hung.
    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Sets the exit status that each run must have.
    pub fn status(self, status: i32) -> Self {
        Self { status, ..self }
    }

    /// Lets runs end this way. They are still counted under it.
    pub fn allow(mut self, ending: Ending) -> Self {
        self.allowed.push(ending);
        self
    }

    /// Sets an environment variable in the children.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Points a variable at a new, empty directory in each run. With `POCL_CACHE_DIR`,
    /// `MESA_SHADER_CACHE_DIR` or `CUDA_CACHE_PATH`, that gives the driver a cold kernel cache.
    pub fn empty_dir(mut self, name: impl Into<OsString>) -> Self {
        self.empty_dirs.push(name.into());
        self
    }

    /// Sends each child a signal, such as `libc::SIGTERM`, once it has printed `cue` to its standard
    /// output and a part of `window` that the seed chooses has passed. A run that ends earlier fails.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let mut server = std::process::Command::new("sh");
    /// server.args(["-c", "trap 'exit 0' TERM; echo ready; sleep 60 & wait"]);
    /// let test = lastcall::testing::ExitTest::new().runs(2);
    /// test.signal(15, "ready", Duration::from_millis(20)).run_command(&mut server).assert_ok();
    /// ```
    #[cfg(unix)]
    pub fn signal(self, number: i32, cue: impl Into<String>, window: Duration) -> Self {
        Self { signal: Some(Signal { number, cue: cue.into(), window }), ..self }
    }

    /// Adds a check of your own, which is called after every run, in the test's process.
    pub fn check(mut self, check: impl Fn(&Run) -> Result<(), String> + Send + 'static) -> Self {
        self.checks.push(Box::new(check));
        self
    }

    /// Runs `body` in each child, which then lingers for up to 10 ms and exits with status 0,
    /// or with 1 if `body` returned an error.
    ///
    /// The child is this executable, running the current test again from its start. So call this
    /// on the test's own thread, and keep the code before it free of effects. Earlier exit tests
    /// in the same function make no run in the child, and their summaries are empty there.
    ///
    /// # Panics
    ///
    /// If a child cannot be started, or ends well without having reached this call.
    #[track_caller]
    pub fn run(self, body: impl FnOnce() -> Outcome) -> Summary {
        let number = next_number();
        match env::var(TARGET) {
            Ok(target) if target == number.to_string() => be_the_child(body),
            Ok(_) => Summary::default(),
            Err(_) => self.repeat(this_test_again().env(TARGET, number.to_string()), true),
        }
    }

    /// Runs `command`, which may be any program. If it does not use this library, it is judged
    /// by its status and output alone. Its standard streams and `LASTCALL_REPORT` are replaced,
    /// and on Windows its creation flags.
    ///
    /// ```
    /// # #[cfg(unix)] {
    /// use lastcall::testing::{Ending, ExitTest};
    ///
    /// let mut flaky = std::process::Command::new("sh");
    /// flaky.args(["-c", "exit $((LASTCALL_TEST_SEED % 2))"]);
    /// let summary = ExitTest::new().runs(4).run_command(&mut flaky);
    /// assert_eq!((summary.count(Ending::Clean), summary.count(Ending::WrongStatus)), (2, 2));
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If it cannot be started.
    #[track_caller]
    pub fn run_command(self, command: &mut Command) -> Summary {
        match env::var_os(TARGET) {
            Some(_) => Summary::default(),
            None => self.repeat(command, false),
        }
    }

    #[track_caller]
    fn repeat(&self, command: &mut Command, wants_receipt: bool) -> Summary {
        let (first, runs) = seed::from_env().map_or((self.first_seed, self.runs), |seed| (seed, 1));
        let mut summary = Summary::default();
        for seed in (0..runs).map(|run| first.wrapping_add(run.into())) {
            let (mut run, has_receipt) = match self.run_once(command, seed) {
                Ok(ran) => ran,
                Err(error) => panic!("cannot run {:?}: {error}", command.get_program()),
            };
            let is_missed = wants_receipt && !has_receipt;
            assert!(
                !is_missed || run.status.is_none_or(|status| !status.success()),
                "the child never reached the exit test, which must be on the test's own thread: {run}"
            );
            if is_missed {
                run.complaint = Some("the child never reached the exit test".into());
            }
            for check in &self.checks {
                let complaint = check(&run).err();
                run.complaint = run.complaint.or(complaint);
            }
            let faults = run.faults(self.status);
            summary.add(run, &faults, &self.allowed);
        }
        summary
    }

    fn run_once(&self, command: &mut Command, seed: u64) -> io::Result<(Run, bool)> {
        let folder = Folder::new()?;
        let reports = folder.add_folder("reports")?;
        command.envs(self.env.iter().cloned());
        for (index, name) in self.empty_dirs.iter().enumerate() {
            command.env(name, folder.add_folder(&index.to_string())?);
        }
        command
            .env(seed::VARIABLE, seed.to_string())
            .env(RECEIPT, folder.join("receipt"))
            .env("LASTCALL_REPORT", reports.join("%p.json"));
        let mut progress = Progress::AwaitingCue;
        let status = child::run(command, &folder, self.time_limit, |child| {
            if let Some(signal) = &self.signal {
                progress = signal.advance(progress, child, &folder.join("stdout"), seed)?;
            }
            Ok(())
        })?;
        let run = Run {
            seed,
            status,
            stdout: read_text(&folder.join("stdout"))?,
            stderr: read_text(&folder.join("stderr"))?,
            reports: fs::read_dir(reports)?
                .map(|entry| read_text(&entry?.path()))
                .collect::<io::Result<_>>()?,
            complaint: self.signal.as_ref().and_then(|signal| signal.complaint(progress)),
        };
        Ok((run, folder.join("receipt").exists()))
    }
}

impl Default for ExitTest {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ExitTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExitTest")
            .field("runs", &self.runs)
            .field("time_limit", &self.time_limit)
            .field("status", &self.status)
            .field("allowed", &self.allowed)
            .finish_non_exhaustive()
    }
}

/// Numbers a test's closures, in an order that its child meets again.
fn next_number() -> u32 {
    thread_local!(static NEXT: Cell<u32> = const { Cell::new(0) });
    NEXT.replace(NEXT.get() + 1)
}

/// The standard test runner names each test's thread after the test. On the main thread, as in
/// a doctest or a plain program, the same arguments lead to the same place.
#[track_caller]
fn this_test_again() -> Command {
    let mut command = Command::new(env::current_exe().expect("the path of the test's executable"));
    match thread::current().name() {
        Some("main") => command.args(env::args_os().skip(1)),
        Some(test) => command.args([test, "--exact", "--include-ignored", "--nocapture"]),
        None => panic!("an exit test of a closure must be on the test's own thread"),
    };
    command
}

fn be_the_child(body: impl FnOnce() -> Outcome) -> ! {
    let receipt = env::var_os(RECEIPT).map(PathBuf::from).unwrap_or_default();
    fs::write(receipt, "").expect("the exit test's folder is writable");
    // The rest of the test is the parent's to run, so not even a panic may leave this function.
    let status = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) => {
            eprintln!("the exit test's closure failed: {error}");
            1
        }
        Err(_) => PANICKED,
    };
    linger(WINDOW);
    // There `process::exit` runs no guard, unlike the return from `main` that it stands for.
    if cfg!(windows) {
        lastcall_shutdown::run_guard();
    }
    process::exit(status)
}
