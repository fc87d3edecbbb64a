//! A graph's settings, and how they are read from the environment.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

const EXIT: &str = "LASTCALL_EXIT";
const DEADLINE: &str = "LASTCALL_DEADLINE";
const OVERRUN: &str = "LASTCALL_OVERRUN";
const LONGEST_DEADLINE: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// What the exit guard does with a graph that nobody shut down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExitMode {
    /// A whole shutdown.
    #[default]
    Release,
    /// Run the hooks, close the gate and drain, but release nothing.
    Drain,
    /// Nothing at all.
    Off,
}

/// What the exit guard does when the deadline passes with work or calls unfinished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overrun {
    /// Report it and let the program's other exit handlers run. On Linux those of GPU drivers are
    /// skipped, since they would destroy a driver under a thread that is still inside it.
    #[default]
    CarryOn,
    /// Report it, flush the standard streams, and end the process with the status that it was
    /// exiting with. No other exit handler runs.
    EndProcess,
}

#[derive(Clone)]
pub(crate) struct Wake(pub(crate) Arc<dyn Fn() + Send + Sync>);

impl fmt::Debug for Wake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Wake")
    }
}

/// How a [`Graph`](crate::Graph) shuts down.
#[derive(Clone, Debug)]
#[must_use]
pub struct Settings {
    pub(crate) deadline: Duration,
    pub(crate) exit_mode: ExitMode,
    pub(crate) overrun: Overrun,
    pub(crate) wake: Option<Wake>,
    /// The variables with a bad value, for settings that nothing has set since.
    invalid: Vec<InvalidSetting>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            deadline: Duration::from_secs(10),
            exit_mode: ExitMode::default(),
            overrun: Overrun::default(),
            wake: None,
            invalid: Vec::new(),
        }
    }
}

impl Settings {
    /// The defaults, as changed by the environment.
    ///
    /// | Variable | Values |
    /// |---|---|
    /// | `LASTCALL_EXIT` | `release`, `drain`, `off` |
    /// | `LASTCALL_DEADLINE` | seconds, such as `2.5` |
    /// | `LASTCALL_OVERRUN` | `carry-on`, `end-process` |
    ///
    /// Letter case and surrounding spaces are ignored, and an empty variable counts as unset.
    ///
    /// # Errors
    ///
    /// A variable has any other value.
    pub fn from_env() -> Result<Self, InvalidSetting> {
        let settings = Self::read_env();
        settings.validate()?;
        Ok(settings)
    }

    /// As `from_env`, but a bad value leaves its default, and the error to `validate`.
    #[doc(hidden)]
    pub fn read_env() -> Self {
        let mut settings = Self::default();
        let exit_mode = settings.read(EXIT, "`release`, `drain` or `off`", |text| match text {
            "release" => Some(ExitMode::Release),
            "drain" => Some(ExitMode::Drain),
            "off" => Some(ExitMode::Off),
            _ => None,
        });
        let overrun = settings.read(OVERRUN, "`carry-on` or `end-process`", |text| match text {
            "carry-on" => Some(Overrun::CarryOn),
            "end-process" => Some(Overrun::EndProcess),
            _ => None,
        });
        let deadline = settings.read(DEADLINE, "a number of seconds, such as `2.5`", |text| {
            Duration::try_from_secs_f64(text.parse().ok()?).ok()
        });
        Self {
            exit_mode: exit_mode.unwrap_or(settings.exit_mode),
            overrun: overrun.unwrap_or(settings.overrun),
            deadline: deadline.unwrap_or(settings.deadline).min(LONGEST_DEADLINE),
            ..settings
        }
    }

    /// Fails if a variable had a bad value, unless its setting was set since.
    #[doc(hidden)]
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        self.invalid.first().cloned().map_or(Ok(()), Err)
    }

    /// Sets the time that a whole shutdown may take: 10 seconds by default, a year at most.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline.min(LONGEST_DEADLINE);
        self.overriding(DEADLINE)
    }

    /// Sets what the exit guard does.
    pub fn exit_mode(mut self, exit_mode: ExitMode) -> Self {
        self.exit_mode = exit_mode;
        self.overriding(EXIT)
    }

    /// Sets what the exit guard does when the deadline passes.
    pub fn overrun(mut self, overrun: Overrun) -> Self {
        self.overrun = overrun;
        self.overriding(OVERRUN)
    }

    /// Keeps the host's code off the library's threads.
    ///
    /// Callbacks, hooks and [`on_host`](crate::NodeSpec::on_host) nodes then wait for
    /// [`Graph::poll`](crate::Graph::poll), and `wake` is called, on any thread, when some do.
    /// It must not block. It is not called again before the next poll, nor after shutdown.
    ///
    /// A shutdown on the thread that polled last, or that made the graph, polls by itself, and
    /// host code that blocks there can keep it past the deadline. The exit guard runs no host code,
    /// so such a host calls shutdown from an exit hook of its own.
    pub fn wake(mut self, wake: impl Fn() + Send + Sync + 'static) -> Self {
        self.wake = Some(Wake(Arc::new(wake)));
        self
    }

    /// As `wake`, by writing the 8 bytes of `1u64` to a pipe, socket or eventfd.
    #[cfg(unix)]
    #[doc(hidden)]
    pub fn wake_fd(self, descriptor: std::os::fd::OwnedFd) -> Self {
        let stream = crate::sys::Stream::from(descriptor);
        // A descriptor that is full is readable already, and a closed one has nobody to wake.
        self.wake(move || _ = stream.write(&1u64.to_ne_bytes(), Duration::ZERO))
    }

    fn overriding(mut self, variable: &str) -> Self {
        self.invalid.retain(|invalid| invalid.name != variable);
        self
    }

    fn read<T>(
        &mut self,
        name: &'static str,
        expected: &'static str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let value = std::env::var_os(name)?.to_string_lossy().into_owned();
        let text = value.trim().to_ascii_lowercase();
        let parsed = parse(&text);
        if parsed.is_none() && !text.is_empty() {
            self.invalid.push(InvalidSetting { name, value, expected });
        }
        parsed
    }
}

/// An environment variable with a value that means nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidSetting {
    name: &'static str,
    value: String,
    expected: &'static str,
}

impl fmt::Display for InvalidSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {:?}, but must be {}", self.name, self.value, self.expected)
    }
}

impl std::error::Error for InvalidSetting {}
