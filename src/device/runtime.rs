//! The runtime: the root of a graph, its settings, and its shutdown.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use lastcall_shutdown::{Graph, Settings};
use once_cell::race::OnceBox;

use crate::base::promise::Promise;
use crate::device::reclaim;
use crate::{Error, ExitMode, Overrun, Report, Request, Result, Snapshot};

/// The root of a set of handles that shut down together. Clones share it.
///
/// Runtimes are independent, so a library can have its own. Dropping one forces nothing: its
/// handles go on working, and the exit guard covers them.
#[derive(Clone)]
pub struct Runtime {
    inner: Arc<Inner>,
}

struct Inner {
    settings: Settings,
    /// Made at the first use and without a lock, so that an unused runtime survives a `fork`.
    graph: OnceBox<Graph>,
}

impl Runtime {
    /// Makes a runtime with the settings of the environment. It loads no driver.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts from the settings of the environment, to change some.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder { settings: Settings::read_env(), is_polled: false }
    }

    /// Waits for the device, and releases every object of this runtime, children first, even
    /// those whose handles are alive or were forgotten.
    ///
    /// # Shutdown
    ///
    /// The [requests](Self::admit) in flight finish, and the [hooks](Self::on_shutdown) run.
    /// Then the gate closes, the calls inside it end,
    /// the queues drain, the callbacks run, and the objects are released. The caller blocks for
    /// the [deadline](RuntimeBuilder::deadline) at most: what is still in use or at work by then
    /// is abandoned with its ancestors, and the report says why. Handles that survive return
    /// [`Error::ShutDown`], and dropping them calls no driver.
    ///
    /// Any thread may call this, any number of times. A call under a [`Pass`], or from a hook,
    /// callback or release, cannot wait: it starts the shutdown, and its report is incomplete.
    pub fn shutdown(&self) -> Report {
        self.graph().shutdown()
    }

    /// Starts a [shutdown](Self::shutdown) at once, and gives its report without blocking the
    /// executor, whose tasks may have requests to finish. Dropping the future stops nothing.
    pub fn shutdown_async(&self) -> impl Future<Output = Report> + Send + use<> {
        let report = Arc::new(Promise::new());
        let promised = report.clone();
        self.graph().shutdown_then(move |report| promised.fulfil(report));
        std::future::poll_fn(move |context| report.poll(context))
    }

    /// Admits a piece of work that shutdown and the exit guard let finish, for half the deadline.
    ///
    /// From the start of a shutdown no more are admitted, and until the last is dropped every handle
    /// works as before. Drop yours before you block in [`shutdown`](Self::shutdown) or `exit`.
    ///
    /// ```
    /// # async fn serve(runtime: lastcall::Runtime, queue: lastcall::Queue) -> lastcall::Result<()> {
    /// let _request = runtime.admit()?;
    /// let data = queue.upload_nowait(&[1u32, 2])?;
    /// queue.record()?.await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn admit(&self) -> Result<Request> {
        self.graph().admit().map_err(|refusal| Error::refused("admit a request", refusal))
    }

    /// Adds a hook that runs early at shutdown, or at exit, while the device can still be used.
    ///
    /// Hooks run one at a time, newest first, on a thread of the library, and share half the
    /// deadline.
    #[track_caller]
    pub fn on_shutdown(&self, hook: impl FnOnce() + Send + 'static) -> Result<()> {
        self.graph().on_shutdown(hook).map_err(|refusal| Error::refused("add a hook", refusal))
    }

    /// Takes a pass that covers a stretch of the caller's own driver calls.
    ///
    /// Shutdown and the exit guard wait for it, and release nothing while it is held. After
    /// calls that start a driver, make a context or build a program, also call
    /// [`rearm_guard`](crate::rearm_guard).
    ///
    /// ```
    /// let runtime = lastcall::Runtime::new();
    /// while let Ok(_pass) = runtime.enter() {
    ///     // One round of work, through any binding of the driver.
    ///     # break;
    /// }
    /// ```
    #[inline]
    pub fn enter(&self) -> Result<Pass<'_>> {
        let pass = self.graph().enter().map_err(|refusal| Error::refused("enter", refusal))?;
        Ok(Pass { _pass: pass })
    }

    /// Runs the callbacks, hooks and releases that wait for the host, and says if there were any.
    /// It does nothing unless the runtime has a [wake-up](RuntimeBuilder::wake).
    pub fn poll(&self) -> bool {
        self.graph().poll()
    }

    /// Waits until every object that was dropped so far is released, for the deadline at most.
    /// Returns whether they were. It also empties the contexts' [caches](crate::Limit::CacheBytes).
    /// An allocation does this for its device before it reports no memory.
    pub fn collect(&self) -> bool {
        reclaim::collect(self.graph())
    }

    /// The objects that are unreleased now.
    pub fn snapshot(&self) -> Snapshot {
        self.graph().snapshot()
    }

    pub(crate) fn of(graph: &Graph) -> Self {
        let settings = graph.settings().clone();
        let graph = OnceBox::with_value(Box::new(graph.clone()));
        Self { inner: Arc::new(Inner { settings, graph }) }
    }

    #[inline]
    pub(crate) fn graph(&self) -> &Graph {
        self.inner.graph.get_or_init(|| Box::new(Graph::new(self.inner.settings.clone())))
    }

    /// Making a runtime cannot fail, so a bad variable is reported when it is put to work.
    pub(crate) fn check_settings(&self) -> Result<()> {
        let checked = self.inner.settings.validate();
        checked.map_err(|error| Error::InvalidSetting { reason: error.to_string() })
    }
}

impl Default for Runtime {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("settings", &self.inner.settings).finish_non_exhaustive()
    }
}

/// The settings of a [`Runtime`]. What is set here overrides the environment.
///
/// ```
/// use std::time::Duration;
///
/// let runtime = lastcall::Runtime::builder().deadline(Duration::from_secs(2)).build();
/// assert!(runtime.shutdown().is_clean());
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RuntimeBuilder {
    settings: Settings,
    is_polled: bool,
}

impl RuntimeBuilder {
    /// Sets the time that a whole shutdown may take. The default is `LASTCALL_DEADLINE`, in
    /// seconds, or else 10 seconds.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { settings: self.settings.deadline(deadline), ..self }
    }

    /// Sets what the exit guard does. The default is `LASTCALL_EXIT`: `release`, `drain` or `off`.
    pub fn exit_mode(self, mode: ExitMode) -> Self {
        Self { settings: self.settings.exit_mode(mode), ..self }
    }

    /// Sets what the exit guard does when the deadline passes. The default is
    /// `LASTCALL_OVERRUN`: `carry-on` or `end-process`.
    pub fn overrun(self, overrun: Overrun) -> Self {
        Self { settings: self.settings.overrun(overrun), ..self }
    }

    /// Keeps the host's code off the library's threads.
    ///
    /// Callbacks, hooks, and the drops of managed values and of owners then wait for
    /// [`Runtime::poll`], and `wake` is called, on any thread, when some do. It must not block.
    /// It is not called again before the next poll, nor after shutdown.
    ///
    /// A shutdown on the thread that polled last, or that built the runtime, polls by itself, and
    /// host code that blocks there can keep it past the deadline. The exit guard runs no host
    /// code, so call shutdown from the host's own exit hook.
    pub fn wake(self, wake: impl Fn() + Send + Sync + 'static) -> Self {
        Self { settings: self.settings.wake(wake), is_polled: true }
    }

    /// As [`wake`](Self::wake), by writing the 8 bytes of `1u64` to a pipe, socket or eventfd.
    /// One that is full or closed is skipped, and raises no signal.
    #[cfg(unix)]
    pub fn wake_fd(self, fd: impl Into<std::os::fd::OwnedFd>) -> Self {
        Self { settings: self.settings.wake_fd(fd.into()), is_polled: true }
    }

    /// Makes the runtime. It loads no driver.
    pub fn build(self) -> Runtime {
        let Self { settings, is_polled } = self;
        let runtime = Runtime { inner: Arc::new(Inner { settings, graph: OnceBox::new() }) };
        if is_polled {
            // The graph takes the thread that makes it for the host's.
            runtime.graph();
        }
        runtime
    }
}

/// Keeps shutdown from releasing a runtime's objects, from [`Runtime::enter`]. An object whose last
/// handle is dropped, or whose subtree is released, still goes.
///
/// It belongs to its thread. A thread that holds one is let in again even once shutdown has
/// begun, so that it can finish what it is doing.
#[derive(Debug)]
#[must_use = "calls are covered only while the pass is alive"]
pub struct Pass<'a> {
    _pass: lastcall_shutdown::Pass<'a>,
}
