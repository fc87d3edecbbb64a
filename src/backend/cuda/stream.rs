//! Streams and events. "Live" is meant as in the `driver` module.

use std::ptr;
use std::time::Duration;

use super::context::PER_THREAD_STREAM;
use super::driver::CudaDriver;
use super::sys::{CUevent, CUstream, code, cu, stream, value};
use crate::backend::{DriverError, Events, QueueOptions, Queues, RawEvent, RawQueue, Result};

fn event(event: &RawEvent) -> CUevent {
    event.0 as CUevent
}

impl Queues for CudaDriver {
    fn new_queue(&self, options: QueueOptions) -> Result<RawQueue> {
        let (_bound, mut stream) = (self.context.bind()?, ptr::null_mut());
        let flags = value::STREAM_NON_BLOCKING;
        // SAFETY: the pointer is valid to write.
        unsafe {
            // For CUDA a lower number is more urgent, and it clamps one that it does not have.
            match -i32::from(options.priority) {
                0 => cu!(cuStreamCreate(&mut stream, flags)),
                priority => cu!(cuStreamCreateWithPriority(&mut stream, flags, priority)),
            }
        }?;
        Ok(RawQueue(stream as usize))
    }

    unsafe fn borrow_queue(&self, queue: usize) -> Result<RawQueue> {
        if queue == PER_THREAD_STREAM {
            return Err(DriverError::invalid(
                "the per-thread stream cannot be used across threads",
            ));
        }
        let (_bound, mut owner) = (self.context.bind()?, ptr::null_mut());
        // SAFETY: the caller vouches for the stream.
        unsafe { cu!(cuStreamGetCtx(queue as CUstream, &mut owner)) }?;
        if owner as usize != self.context.raw {
            return Err(DriverError::invalid("the stream belongs to another context"));
        }
        Ok(RawQueue(queue))
    }

    fn release_queue(&self, queue: RawQueue) -> Result<()> {
        let _bound = self.context.bind_unseen()?;
        // SAFETY: the stream is live, and this is its node's release.
        unsafe { cu!(cuStreamDestroy_v2(stream(&queue))) }
    }

    fn finish(&self, queue: &RawQueue) -> Result<()> {
        let _bound = self.context.bind_unseen()?;
        // SAFETY: the stream is live.
        unsafe { cu!(cuStreamSynchronize(stream(queue))) }
    }

    fn is_capturing(&self, queue: &RawQueue) -> Result<bool> {
        let none = value::STREAM_CAPTURE_STATUS_NONE;
        let (_bound, mut status) = (self.context.bind()?, none);
        // SAFETY: the stream is live, and the pointer valid to write.
        match unsafe { cu!(cuStreamIsCapturing(stream(queue), &mut status)) } {
            // The null stream is tied to every blocking stream, and one of those captures.
            Err(error) if error.code == code::STREAM_CAPTURE_IMPLICIT => Ok(true),
            result => result.map(|()| status != none),
        }
    }
}

impl Events for CudaDriver {
    fn record(&self, queue: &RawQueue, timed: bool) -> Result<RawEvent> {
        let (_bound, mut raw) = (self.context.bind_unseen()?, ptr::null_mut());
        let flags = if timed { 0 } else { value::EVENT_DISABLE_TIMING };
        // SAFETY: the pointer is valid to write.
        unsafe { cu!(cuEventCreate(&mut raw, flags)) }?;
        let event = RawEvent(raw as usize);
        // SAFETY: both objects are live.
        if let Err(error) = unsafe { cu!(cuEventRecord(raw, stream(queue))) } {
            self.discard_event(event);
            return Err(error);
        }
        Ok(event)
    }

    fn is_complete(&self, raw: &RawEvent) -> Result<bool> {
        let _bound = self.context.bind_unseen()?;
        // SAFETY: the event is live.
        match unsafe { cu!(cuEventQuery(event(raw))) } {
            Err(error) if error.code == code::NOT_READY => return Ok(false),
            result => result?,
        }
        // This returns at once. Without it, compute-sanitizer reports races with whatever relies
        // on this answer.
        // SAFETY: the event is live.
        unsafe { cu!(cuEventSynchronize(event(raw))) }.map(|()| true)
    }

    fn has_ended(&self, raw: &RawEvent) -> bool {
        self.is_complete(raw).unwrap_or_else(|error| error.is_final())
    }

    fn wait(&self, raw: &RawEvent) -> Result<()> {
        let _bound = self.context.bind_unseen()?;
        // SAFETY: the event is live.
        unsafe { cu!(cuEventSynchronize(event(raw))) }
    }

    fn wait_on_device(&self, queue: &RawQueue, raw: &RawEvent) -> Result<()> {
        let _bound = self.context.bind()?;
        // SAFETY: both objects are live.
        unsafe { cu!(cuStreamWaitEvent(stream(queue), event(raw), 0)) }
    }

    fn elapsed(&self, start: &RawEvent, end: &RawEvent) -> Result<Duration> {
        let (_bound, mut millis) = (self.context.bind_unseen()?, 0.0);
        // SAFETY: the events are live, and the pointer valid to write.
        unsafe { cu!(cuEventElapsedTime(&mut millis, event(start), event(end))) }?;
        Ok(Duration::try_from_secs_f32(millis / 1000.0).unwrap_or_default())
    }

    fn release_event(&self, raw: RawEvent) -> Result<()> {
        let _bound = self.context.bind_unseen()?;
        // SAFETY: the event is live, and this is its release.
        unsafe { cu!(cuEventDestroy_v2(event(&raw))) }
    }

    fn discard_event(&self, event: RawEvent) {
        self.failed_releases.keep(self.release_event(event));
    }
}
