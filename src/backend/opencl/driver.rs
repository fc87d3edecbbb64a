//! One OpenCL context, and its queues and events.
//!
//! Every command is flushed, so it starts without a later call. The `SAFETY` notes say "live"
//! for objects that the `backend` module's rule shows to be alive.

use std::collections::HashMap;
use std::ptr::{self, null, null_mut};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use opencl3::command_queue::*;
use opencl3::event::*;

use super::sys::{self, Api, Object, cl, create, info};
use super::traits::Traits;
use crate::backend::error::FailedReleases;
use crate::backend::{
    Class, DriverError, Events, Host, HostKind, QueueOptions, Queues, RawEvent, RawQueue, Result,
    Started,
};

/// In nanoseconds. rusticl 22 and Intel's 2021 runtime answer with a small constant, not a time.
const EARLIEST_TIME: u64 = 1000;

#[derive(Clone)]
pub(super) struct OpenClDriver {
    pub(super) traits: Traits,
    pub(super) api: Api,
    pub(super) context: usize,
    pub(super) failed_releases: Arc<FailedReleases>,
    /// The ranges of shared memory that are mapped, by their addresses.
    pub(super) mapped: Arc<Mutex<HashMap<usize, MappedRange>>>,
}

pub(super) struct MappedRange {
    pub(super) bytes: usize,
    /// How many mappings it is a part of.
    pub(super) users: usize,
    pub(super) command: RawEvent,
}

impl OpenClDriver {
    pub(super) fn new(traits: Traits, context: usize) -> Self {
        Self {
            api: traits.api,
            traits,
            context,
            failed_releases: Arc::default(),
            mapped: Arc::default(),
        }
    }

    /// Submits a command that was enqueued. It is on the queue whatever the flush says, and the
    /// next wait or poll flushes again and reports what is wrong.
    #[inline]
    pub(super) fn flush(api: Api, queue: &RawQueue) {
        // SAFETY: the queue is live.
        let _ = unsafe { cl!(api, clFlush(queue.0 as Object)) };
    }

    /// `CL_COMPLETE` is 0, a command that has yet to end is above it, and one that failed below.
    fn read_status(&self, event: &RawEvent, status: &mut i32) -> Result<()> {
        let what = CL_EVENT_COMMAND_EXECUTION_STATUS;
        let room = size_of_val(status);
        let status = ptr::from_mut(status).cast();
        // SAFETY: the event is live, and the pointer valid for the room that is stated.
        unsafe { cl!(self.api, clGetEventInfo(event.0 as Object, what, room, status, null_mut())) }
    }

    /// Turns a command's failure into a fault: OpenCL promises nothing of a context after one.
    fn completion(&self, event: &RawEvent) -> Result<bool> {
        let mut status = CL_QUEUED;
        self.read_status(event, &mut status).map_err(fault_if_suspect)?;
        match status {
            ..0 => Err(fault(sys::error("a command", status))),
            _ => Ok(status == CL_COMPLETE),
        }
    }

    /// Checks whether a command was refused because of a fault.
    pub(super) fn diagnose(api: Api, queue: &RawQueue, error: DriverError) -> DriverError {
        // SAFETY: the queue is live.
        if is_suspect(error) && unsafe { cl!(api, clFinish(queue.0 as Object)) }.is_err() {
            return fault(error);
        }
        error
    }

    pub(super) fn submitted(&self, queue: &RawQueue, enqueued: Result<()>) -> Result<()> {
        enqueued.map_err(|error| Self::diagnose(self.api, queue, error))?;
        Self::flush(self.api, queue);
        Ok(())
    }

    /// `enqueue` is told where to put the command's event.
    pub(super) fn submit_with_event(
        &self,
        queue: &RawQueue,
        enqueue: impl FnOnce(*mut Object) -> Result<()>,
    ) -> Result<RawEvent> {
        let mut event = null_mut();
        self.submitted(queue, enqueue(&mut event))?;
        Ok(RawEvent(event as usize))
    }

    /// Starts a copy to or from the host. `enqueue` is told whether to block, and where to put the
    /// command's event.
    pub(super) fn submit_host_copy(
        &self,
        queue: &RawQueue,
        host: Host,
        enqueue: impl FnOnce(u32, *mut Object) -> Result<()>,
    ) -> Result<Started> {
        let blocks = host.kind == HostKind::Borrowed && self.traits.prefers_blocking_copies;
        let mut event = null_mut();
        let place = if host.kind == HostKind::Staging { null_mut() } else { &raw mut event };
        let enqueued = enqueue(blocks.into(), place);
        match (!event.is_null()).then_some(RawEvent(event as usize)) {
            Some(event) if blocks && enqueued.is_ok() => {
                self.discard_event(event);
                Ok(Started::Ended)
            }
            // It was enqueued, and the wait failed. The caller's own wait finds out why.
            Some(event) if blocks => Ok(Started::Running(Some(event))),
            event => self.submitted(queue, enqueued).map(|()| Started::Running(event)),
        }
    }
}

/// Whether this is one of the errors that NVIDIA's driver gives for everything after a fault.
fn is_suspect(error: DriverError) -> bool {
    matches!(error.code, sys::CL_OUT_OF_RESOURCES | sys::CL_INVALID_COMMAND_QUEUE)
}

/// For a wait or a poll, which needs no resource and names no queue.
fn fault_if_suspect(error: DriverError) -> DriverError {
    if is_suspect(error) { fault(error) } else { error }
}

fn fault(error: DriverError) -> DriverError {
    // Memory is often allocated only when a command needs it, and that is no fault.
    if error.class == Class::OutOfMemory {
        error
    } else {
        DriverError { class: Class::Fault, ..error }
    }
}

impl Queues for OpenClDriver {
    fn new_queue(&self, options: QueueOptions) -> Result<RawQueue> {
        let (context, device) = (self.context as Object, self.traits.device as Object);
        let flags = if options.is_timed { CL_QUEUE_PROFILING_ENABLE } else { 0 };
        // SAFETY: the context is live, and has this device.
        unsafe { create!(self.api, clCreateCommandQueue(context, device, flags)) }.map(RawQueue)
    }

    unsafe fn borrow_queue(&self, queue: usize) -> Result<RawQueue> {
        if queue == 0 {
            return Err(DriverError::invalid("the handle is null"));
        }
        let (api, raw) = (self.api, queue as Object);
        // SAFETY: the caller vouches for the queue.
        let (context, device, properties): (usize, usize, u64) = unsafe {
            (
                info!(api, clGetCommandQueueInfo(raw, CL_QUEUE_CONTEXT))?,
                info!(api, clGetCommandQueueInfo(raw, CL_QUEUE_DEVICE))?,
                info!(api, clGetCommandQueueInfo(raw, CL_QUEUE_PROPERTIES))?,
            )
        };
        if (context, device) != (self.context, self.traits.device) {
            return Err(DriverError::invalid("the queue belongs to another context or device"));
        }
        if properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0 {
            return Err(DriverError::invalid("the queue runs its commands out of order"));
        }
        Ok(RawQueue(queue))
    }

    fn release_queue(&self, queue: RawQueue) -> Result<()> {
        // SAFETY: the queue is live, and this is its release.
        unsafe { cl!(self.api, clReleaseCommandQueue(queue.0 as Object)) }
    }

    /// A marker is the rule: it tells why the work failed, and after a flush rusticl's `clFinish`
    /// returns before the work has ended.
    fn finish(&self, queue: &RawQueue) -> Result<()> {
        // SAFETY: the queue is live.
        let finish = || unsafe { cl!(self.api, clFinish(queue.0 as Object)) };
        if self.traits.has_slow_markers && finish().is_ok() {
            return Ok(());
        }
        let marker = self.record(queue, false)?;
        let waited = self.wait(&marker);
        self.discard_event(marker);
        waited
    }

    fn is_capturing(&self, _: &RawQueue) -> Result<bool> {
        Ok(false)
    }
}

impl Events for OpenClDriver {
    fn record(&self, queue: &RawQueue, _: bool) -> Result<RawEvent> {
        // SAFETY: the queue is live, and the pointer valid to write.
        self.submit_with_event(queue, |event| unsafe {
            cl!(self.api, clEnqueueMarkerWithWaitList(queue.0 as Object, 0, null(), event))
        })
    }

    fn is_complete(&self, event: &RawEvent) -> Result<bool> {
        if !self.completion(event)? {
            return Ok(false);
        }
        // This returns at once. By the specification a query is no synchronization point, so
        // without it the command's writes need not be visible.
        self.wait(event).map(|()| true)
    }

    fn has_ended(&self, event: &RawEvent) -> bool {
        let mut status = CL_QUEUED;
        // After a fault NVIDIA's driver fails every query for good, but still writes the status.
        let _ = self.read_status(event, &mut status);
        status <= CL_COMPLETE
    }

    fn wait(&self, event: &RawEvent) -> Result<()> {
        // SAFETY: one live event is passed.
        unsafe { cl!(self.api, clWaitForEvents(1, &(event.0 as Object))) }.map_err(|error| {
            match self.completion(event) {
                Err(cause) if cause.class != Class::Other => cause,
                _ => fault_if_suspect(error),
            }
        })
    }

    fn wait_on_device(&self, queue: &RawQueue, event: &RawEvent) -> Result<()> {
        let (raw, event) = (queue.0 as Object, event.0 as Object);
        // SAFETY: the queue and the one event are live.
        let barrier =
            unsafe { cl!(self.api, clEnqueueBarrierWithWaitList(raw, 1, &event, null_mut())) };
        // The next command's flush serves for this one too.
        barrier.map_err(|error| Self::diagnose(self.api, queue, error))
    }

    fn elapsed(&self, start: &RawEvent, end: &RawEvent) -> Result<Duration> {
        let time = |event: &RawEvent| -> Result<u64> {
            let what = CL_PROFILING_COMMAND_END;
            // SAFETY: the event is live.
            match unsafe { info!(self.api, clGetEventProfilingInfo(event.0 as Object, what)) }? {
                ..EARLIEST_TIME => Err(DriverError::unsupported("the driver does not time events")),
                nanos => Ok(nanos),
            }
        };
        Ok(Duration::from_nanos(time(end)?.saturating_sub(time(start)?)))
    }

    fn release_event(&self, event: RawEvent) -> Result<()> {
        // SAFETY: the event is live, and this is its release.
        unsafe { cl!(self.api, clReleaseEvent(event.0 as Object)) }
    }

    fn discard_event(&self, event: RawEvent) {
        self.failed_releases.keep(self.release_event(event));
    }
}
