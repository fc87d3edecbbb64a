//! The CUDA calls that are made on lastcall's own behalf.

use super::kinds::{API, KERNEL, NOT_READY, STREAM};
use crate::probe::model::{Arg, Call, Kind, own_call};

pub(super) const LEGACY_STREAM: usize = 1;
pub(super) const PER_THREAD_STREAM: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum StreamState {
    Idle,
    Busy,
    /// It is recording a graph, and may also have work from before.
    Capturing,
}

pub fn current_context() -> usize {
    let mut context = 0usize;
    own_call!(API, "cuCtxGetCurrent", &raw mut context);
    context
}

/// A number that changes when a primary context is destroyed and made anew, which its handle does
/// not. Drivers before CUDA 12 have none.
pub(super) fn context_id(context: usize) -> Option<u64> {
    let mut id = 0u64;
    (own_call!(API, "cuCtxGetId", context, &raw mut id)? == 0).then_some(id)
}

/// Runs `f` with `context` current, and with leave to query it while another thread captures.
pub(super) fn in_context<R>(context: usize, f: impl FnOnce() -> R) -> Option<R> {
    const CAPTURE_MODE_RELAXED: i32 = 2;
    if own_call!(API, "cuCtxPushCurrent_v2", context) != Some(0) {
        return None;
    }
    let mut mode = CAPTURE_MODE_RELAXED;
    own_call!(API, "cuThreadExchangeStreamCaptureMode", &raw mut mode);
    let result = f();
    own_call!(API, "cuThreadExchangeStreamCaptureMode", &raw mut mode);
    let mut popped = 0usize;
    own_call!(API, "cuCtxPopCurrent_v2", &raw mut popped);
    Some(result)
}

/// Runs `f` in the context of `stream` if none is current, as the driver does a launch.
pub fn on_stream<R>(stream: usize, f: impl FnOnce() -> R) -> Option<R> {
    if current_context() != 0 {
        return Some(f());
    }
    let mut context = 0usize;
    let status = own_call!(API, "cuStreamGetCtx", stream, &raw mut context);
    (status == Some(0)).then(|| in_context(context, f))?
}

/// Returns whether the context's work has ended. A fault ends it too, but a capture forbids the wait.
pub(super) fn synchronize_current_context() -> bool {
    const CAPTURE_ERRORS: std::ops::RangeInclusive<i32> = 900..=908;
    !own_call!(API, "cuCtxSynchronize").is_some_and(|status| CAPTURE_ERRORS.contains(&status))
}

pub fn is_primary_context_active(device: i32) -> Option<bool> {
    let mut flags = 0u32;
    let mut active = 0i32;
    let status =
        own_call!(API, "cuDevicePrimaryCtxGetState", device, &raw mut flags, &raw mut active);
    (status == Some(0)).then_some(active != 0)
}

/// The stream that a call adds work to.
#[inline]
pub fn stream_of(call: &Call<'_>) -> Option<usize> {
    /// Where `CUlaunchConfig` has its stream, in words.
    const CONFIG_STREAM: usize = 4;
    match call.name() {
        "cuLaunchKernelEx" => call.array("config", CONFIG_STREAM + 1).last().copied(),
        _ => call.queue(),
    }
}

/// Whether `call` may end the primary context of its `device`.
pub fn ends_primary_context(call: &Call<'_>) -> bool {
    matches!(call.name(), "cuDevicePrimaryCtxRelease" | "cuDevicePrimaryCtxReset")
}

/// Whether the stream that `call` is given is recording a graph instead of running it.
pub fn is_capturing(call: &Call<'_>) -> bool {
    let stream = match stream_of(call).or(call.find(Arg::Handle(&STREAM))) {
        None => return false,
        Some(0) if call.signature.name.per_thread_stream => PER_THREAD_STREAM,
        Some(stream) => stream,
    };
    on_stream(stream, || is_stream_capturing(stream)) == Some(true)
}

/// The legacy stream counts as capturing while any stream that it synchronizes with does.
fn is_stream_capturing(stream: usize) -> bool {
    const CAPTURE_IMPLICIT: i32 = 906;
    let mut state = 0i32;
    let status = own_call!(API, "cuStreamIsCapturing", stream, &raw mut state);
    state != 0 || status == Some(CAPTURE_IMPLICIT)
}

/// A query of a stream that is capturing would spoil the capture, so that is asked first.
pub(super) fn stream_state(stream: usize) -> StreamState {
    if is_stream_capturing(stream) {
        StreamState::Capturing
    } else if own_call!(API, "cuStreamQuery", stream) == Some(NOT_READY) {
        StreamState::Busy
    } else {
        StreamState::Idle
    }
}

/// An event that completes after all that is in the stream now.
pub(super) fn marker(stream: usize) -> Option<usize> {
    const DISABLE_TIMING: usize = 2;
    let mut event = 0usize;
    if own_call!(API, "cuEventCreate", &raw mut event, DISABLE_TIMING)? != 0 {
        return None;
    }
    own_call!(API, "cuEventRecord", event, stream);
    Some(event)
}

pub(super) fn is_event_unfinished(event: usize) -> bool {
    own_call!(API, "cuEventQuery", event) == Some(NOT_READY)
}

pub(super) fn destroy_event(event: usize) {
    own_call!(API, "cuEventDestroy_v2", event);
}

/// Whether the driver has memory at `address`, whoever allocated it.
pub fn knows_address(address: usize) -> bool {
    const MEMORY_TYPE: usize = 2;
    let mut memory_type = 0u64;
    own_call!(API, "cuPointerGetAttribute", &raw mut memory_type, MEMORY_TYPE, address) == Some(0)
}

/// The size of each parameter of a kernel. Drivers before CUDA 12.4 give none.
pub fn parameter_sizes(kind: &'static Kind, kernel: usize) -> impl Iterator<Item = usize> {
    (0usize..).map_while(move |index| {
        let mut place = [0usize; 2];
        let [offset, size] = place.each_mut().map(std::ptr::from_mut);
        let status = match *kind == KERNEL {
            true => own_call!(API, "cuKernelGetParamInfo", kernel, index, offset, size),
            false => own_call!(API, "cuFuncGetParamInfo", kernel, index, offset, size),
        };
        (status == Some(0)).then_some(place[1])
    })
}
