//! What the nodes of one context share: the driver, the queues' progress, and the first fault.
//!
//! Only resources hold this, never handles, so its driver is reached only through the gate.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use lastcall_shutdown::{Drain, Failure, Graph, Handle, NodeId, NodeSpec, Resource};

use crate::backend::{self, Adapter, Backend, Class, DeviceInfo, Driver, DriverError, Feature};
use crate::base::error::Label;
use crate::device::waiters::Waiters;
use crate::track::{Cache, Names, Staging, Table, Timeline, Timelines, Usage};
use crate::{Error, Result};

/// A poll that fails proves nothing, so it is repeated. This many failures in a row abandon.
const MOST_FAILED_POLLS: u32 = 3;

pub(crate) struct Shared {
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) adapter: &'static dyn Adapter,
    pub(crate) device: &'static DeviceInfo,
    pub(crate) graph: Graph,
    pub(crate) timelines: Timelines,
    /// The callbacks and futures of each timeline.
    pub(crate) waiters: Table<Waiters>,
    pub(crate) cache: Cache,
    pub(crate) staging: Staging,
    pub(crate) kernel_names: Names,
    pub(crate) slice_copy_limit: AtomicUsize,
    pub(crate) has_copied_a_slice: AtomicBool,
    /// The context's node. It is set before anyone can make a child.
    node: OnceLock<NodeId>,
    /// The fault, or the loss of the context, that every later use is answered with.
    first_error: OnceLock<Error>,
    /// The first error of a drop that may have lost what the host wrote.
    lost_write: OnceLock<Error>,
}

impl Shared {
    pub(crate) fn new(
        graph: &Graph,
        adapter: &'static dyn Adapter,
        driver: Arc<dyn Driver>,
        cache_limit: usize,
    ) -> Arc<Self> {
        Arc::new(Self {
            timelines: Timelines::new(driver.clone()),
            driver,
            adapter,
            device: adapter.info(),
            graph: graph.clone(),
            waiters: Table::default(),
            cache: Cache::new(cache_limit),
            staging: Staging::default(),
            kernel_names: Names::default(),
            slice_copy_limit: AtomicUsize::new(usize::MAX),
            has_copied_a_slice: AtomicBool::new(false),
            node: OnceLock::new(),
            first_error: OnceLock::new(),
            lost_write: OnceLock::new(),
        })
    }

    pub(crate) fn set_node(&self, node: NodeId) {
        self.node.get_or_init(|| node);
    }

    pub(crate) fn node(&self) -> NodeId {
        *self.node.get().expect("a context has its node before it has a child")
    }

    /// Describes a child of the context, created by the calling line.
    #[inline]
    #[track_caller]
    pub(crate) fn child(&self, kind: &'static str) -> NodeSpec {
        self.adopt(NodeSpec::new(kind))
    }

    #[inline]
    pub(crate) fn adopt(&self, spec: NodeSpec) -> NodeSpec {
        match self.node.get() {
            Some(&node) => spec.parent(node),
            None => spec,
        }
    }

    /// Fails if the context has faulted or is lost.
    #[inline(always)]
    pub(crate) fn check(&self) -> Result<()> {
        #[cold]
        fn repeat(error: &Error) -> Error {
            error.clone()
        }
        match self.first_error.get() {
            None => Ok(()),
            Some(error) => Err(repeat(error)),
        }
    }

    /// Calls the driver, unless the context has faulted or is lost.
    #[inline]
    pub(crate) fn call<T>(
        &self,
        action: &'static str,
        call: impl FnOnce(&dyn Driver) -> backend::Result<T>,
    ) -> Result<T> {
        self.check()?;
        call(&*self.driver).map_err(|error| self.explain(action, error))
    }

    /// Fails unless `other`, the context of an `object` of this `kind`, is this context.
    #[inline]
    pub(crate) fn expect_own<T: Resource>(
        &self,
        other: &Self,
        object: &Handle<T>,
        kind: &'static str,
        action: &'static str,
    ) -> Result<()> {
        if std::ptr::eq(self, other) {
            return Ok(());
        }
        Err(self.wrong_context(other, Label::of(object), kind, action))
    }

    #[cold]
    fn wrong_context(
        &self,
        other: &Self,
        label: Label,
        kind: &'static str,
        action: &'static str,
    ) -> Error {
        let (expected, found) = (self.describe(), other.describe());
        Error::WrongContext { action, label, kind, expected, found }
    }

    /// Fails if no allocation on the device may be this large.
    #[inline]
    pub(crate) fn check_allocation(&self, bytes: usize, action: &'static str) -> Result<()> {
        let largest = self.device.max_allocation;
        if bytes as u64 > largest {
            return Err(self.out_of_memory(action, bytes, Some(largest)));
        }
        Ok(())
    }

    /// Fails unless the device has a feature.
    pub(crate) fn require(&self, feature: Feature, action: &'static str) -> Result<()> {
        if self.device.has(feature) {
            return Ok(());
        }
        Err(Error::unsupported(action, format!("{} lacks `Feature::{feature:?}`", self.device)))
    }

    fn describe(&self) -> String {
        let (runtime, number) =
            self.node.get().map_or((0, 0), |node| (node.graph(), node.number()));
        format!("context #{number} of runtime {runtime} on {}", self.device)
    }

    /// Turns a driver's answer into an error, and remembers the first that is final.
    #[cold]
    pub(crate) fn explain(&self, action: &'static str, error: DriverError) -> Error {
        if !error.is_final() {
            return explain(self.device, action, error);
        }
        let first = self.first_error.get_or_init(|| {
            let mut first = explain(self.device, action, error);
            if let Error::DeviceFault { suspects, .. } = &mut first {
                *suspects = self.timelines.unfinished_launches(&self.kernel_names);
            }
            first
        });
        first.clone()
    }

    pub(crate) fn fault(&self) -> Option<&Error> {
        self.first_error.get().filter(|error| matches!(error, Error::DeviceFault { .. }))
    }

    /// Keeps an error that a drop has nobody to give to, for the context's release to report.
    pub(crate) fn keep_failure(&self, error: Error) {
        self.lost_write.get_or_init(|| error);
    }

    /// What the context's release must report.
    pub(crate) fn failure(&self) -> Option<&Error> {
        self.fault().or(self.lost_write.get())
    }

    /// Polls whether the work that uses an object has ended.
    pub(crate) fn drain(&self, usage: &Usage) -> Result<Drain, Failure> {
        let poll = |timeline: &Timeline, serial| self.polled(timeline, timeline.poll(serial));
        Ok(if usage.drain(&self.timelines, poll)? { Drain::Done } else { Drain::Pending })
    }

    /// Judges a drain's poll of a timeline. After a fault there is nothing more to wait for.
    pub(crate) fn polled(
        &self,
        timeline: &Timeline,
        outcome: backend::Result<bool>,
    ) -> Result<bool, Failure> {
        let error = match outcome {
            Ok(has_ended) => {
                timeline.failed_polls.store(0, Relaxed);
                return Ok(has_ended);
            }
            Err(error) => error,
        };
        let explained = self.explain("wait for a queue", error);
        if error.is_final() || self.fault().is_some() {
            Ok(true)
        } else if timeline.failed_polls.fetch_add(1, Relaxed) < MOST_FAILED_POLLS - 1 {
            Ok(false)
        } else {
            Err(Failure::new(explained))
        }
    }

    /// Judges the release of one of the context's objects.
    ///
    /// After a fault every release fails, and the objects go with the context. So that the report
    /// names the fault once, only the context's own release tells of it.
    pub(crate) fn released(&self, outcome: backend::Result<()>) -> Result<(), Failure> {
        let Err(error) = outcome else { return Ok(()) };
        let explained = self.explain("release", error);
        match error.class {
            Class::Lost => {
                self.free_survivors();
                Err(Failure::abandon("other code destroyed its context"))
            }
            _ if self.fault().is_some() => Ok(()),
            _ => Err(Failure::new(explained)),
        }
    }

    /// Frees the memory that the context leaves behind, if other code has destroyed it. Its nodes
    /// cannot, since those of cached blocks and recorded buffers wait for nodes that are abandoned.
    pub(crate) fn free_survivors(&self) {
        if let Some(memory) = self.driver.ordered_memory() {
            memory.free_survivors();
        }
    }

    /// Runs another library's drain or release with the context current, unless it is lost.
    pub(crate) fn run_foreign(
        &self,
        run: impl FnOnce() -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let _binding = self.driver.bind_unseen().map_err(|error| {
            self.free_survivors();
            Failure::abandon(format!(
                "its context cannot be made current: {}",
                self.explain("release", error)
            ))
        })?;
        run().or_else(|failure| if self.fault().is_some() { Ok(()) } else { Err(failure) })
    }

    /// Releases another library's value as [`Self::run_foreign`] does, or else leaks it.
    pub(crate) fn release_foreign<T>(
        &self,
        value: T,
        release: impl FnOnce(T) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let value = ManuallyDrop::new(value);
        self.run_foreign(|| release(ManuallyDrop::into_inner(value)))
    }

    #[cold]
    pub(crate) fn out_of_memory(
        &self,
        action: &'static str,
        bytes: usize,
        largest: Option<u64>,
    ) -> Error {
        let free = self.call(action, |driver| driver.free_memory()).ok().flatten();
        Error::OutOfMemory {
            device: self.device.to_string(),
            requested: bytes as u64,
            free,
            largest,
        }
    }
}

/// Turns a driver's answer into an error.
#[cold]
pub(crate) fn explain(device: &DeviceInfo, action: &'static str, error: DriverError) -> Error {
    let DriverError { call, code, name, class } = error;
    let advice = match device.backend {
        Backend::Cuda => {
            "The context is lost, and on CUDA only a new process recovers. If a kernel calls \
             `malloc`, it may have got null: see `Limit::HeapBytes`."
        }
        Backend::OpenCl => "The context is lost; open the device again, or start a new process.",
    };
    let device = device.to_string();
    match class {
        Class::Fault => {
            Error::DeviceFault { device, cause: error.to_string(), advice, suspects: Vec::new() }
        }
        Class::Lost => Error::ContextLost { device },
        Class::Invalid => Error::invalid(action, name),
        Class::Unsupported => Error::unsupported(action, name),
        Class::OutOfMemory => {
            Error::OutOfMemory { device, requested: 0, free: None, largest: None }
        }
        Class::Other => Error::Driver { action, label: Label::NONE, device, call, code, name },
    }
}
