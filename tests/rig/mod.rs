//! A runtime with a queue and the test kernels, and ways to hold work back.

// Each test binary uses its own part of this module.
#![allow(dead_code)]

pub mod exporter;
pub mod kinds;

use std::ffi::c_void;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::{self, Poll, Wake};
use std::thread::{self, Thread};
use std::time::Duration;

use cudarc::driver::sys as cu;
use lastcall::{
    Backend, Buffer, Context, Device, Error, ErrorKind, Event, Feature, Grid, Program, Queue,
    Result, Runtime, Source,
};

pub const KERNELS: &str = include_str!("kernels.c");
/// `store` writes 42.
pub const PTX: &str = include_str!("store.ptx");
/// How long a test waits for something that must happen.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// The drivers on which [`Dam`] works. The others run or wait for work as soon as it is flushed.
pub const WITH_DAMS: &[&str] = &["standin", "cuda", "pocl", "pocl7", "nvidia-opencl"];

pub fn source(text: &str) -> Source {
    Source::new().cuda_c(text).opencl_c(text)
}

pub struct Rig {
    pub runtime: Runtime,
    pub context: Context,
    pub queue: Queue,
}

impl Rig {
    pub fn new() -> Self {
        Self::in_runtime(Runtime::new())
    }

    pub fn in_runtime(runtime: Runtime) -> Self {
        Self::on(&runtime, &runtime.default_device().unwrap())
    }

    pub fn on(runtime: &Runtime, device: &Device) -> Self {
        let context = device.open().unwrap();
        Self { runtime: runtime.clone(), queue: context.new_queue().unwrap(), context }
    }

    pub fn program(&self) -> Program {
        self.context.build(source(KERNELS)).unwrap()
    }

    pub fn is_cuda(&self) -> bool {
        self.context.device().backend() == Backend::Cuda
    }

    /// Rounds of `churn` that keep this device busy for a moment. llvmpipe cuts longer loops short.
    pub fn rounds(&self) -> u32 {
        if self.context.device().name().contains("Oclgrind") { 20 } else { 30_000 }
    }

    /// Whether the device has a feature. If not, it shows that `call` is refused for that.
    pub fn has<T: Debug>(&self, feature: Feature, call: impl FnOnce() -> Result<T>) -> bool {
        let has = self.context.device().supports(feature);
        if !has {
            let error = refused(call(), &[&format!("{feature:?}")]);
            assert_eq!(error.kind(), ErrorKind::Unsupported);
            println!("skipped, but for the refusal: the device lacks {feature:?}");
        }
        has
    }

    /// Shows that the context still works.
    pub fn assert_usable(&self) {
        let buffer = self.queue.upload(&[7u8, 8]).unwrap();
        assert_eq!(self.queue.download(&buffer).unwrap(), [7, 8]);
    }

    pub fn assert_clean_shutdown(&self) {
        let report = self.runtime.shutdown();
        assert!(report.is_clean(), "{report}");
    }
}

pub fn add(queue: &Queue, program: &Program, data: &mut Buffer<u32>, amount: u32) -> Result<()> {
    let n = data.len() as u32;
    // SAFETY: these are the kernel's parameters, and it stays within `n` elements.
    unsafe { queue.launch(&program.kernel("add")?, Grid::threads(n), (data, amount, n)) }
}

pub fn churn(
    queue: &Queue,
    program: &Program,
    from: &Buffer<u32>,
    to: &mut Buffer<u32>,
    rounds: u32,
) {
    let (kernel, n) = (program.kernel("churn").unwrap(), from.len().min(to.len()) as u32);
    // SAFETY: these are the kernel's parameters, and it stays within `n` elements of each.
    unsafe { queue.launch(&kernel, Grid::threads(n), (from, to, rounds, n)) }.unwrap();
}

pub fn churned(values: &[u32], rounds: u32) -> Vec<u32> {
    let step = |value: u32, _| (value ^ (value >> 7)).wrapping_mul(1_664_525).wrapping_add(1);
    values.iter().map(|&value| (0..rounds).fold(value, step)).collect()
}

/// Asserts that a call failed with a message that has all of `words`, and returns the error.
#[track_caller]
pub fn refused<T: Debug>(result: Result<T>, words: &[&str]) -> Error {
    let error = result.unwrap_err();
    for word in words {
        assert!(error.to_string().contains(word), "{word:?} is missing from: {error}");
    }
    error
}

/// Holds a queue's later work back until it is dropped, so that a test knows what is in flight.
pub enum Dam {
    Cuda(Sender<()>),
    OpenCl(opencl3::event::Event),
}

impl Dam {
    pub fn new(context: &Context, queue: &Queue) -> Self {
        extern "C" fn block(receiver: *mut c_void) {
            // SAFETY: this is the box that was leaked below, and the function runs once.
            let _ =
                unsafe { Box::<Receiver<()>>::from_raw(receiver.cast()) }.recv_timeout(PATIENCE);
        }
        // A driver may wait for the device the first time that it needs a kernel of its own.
        queue.fill(&mut queue.alloc_zeroed::<u32>(1).unwrap(), 1).unwrap();
        queue.finish().unwrap();
        let raw = queue.raw().unwrap();
        if context.device().backend() == Backend::Cuda {
            let (sender, receiver) = mpsc::channel();
            let receiver = Box::into_raw(Box::new(receiver)).cast();
            // SAFETY: the stream is alive, and its context current.
            unsafe { cu::cuLaunchHostFunc(raw.as_ptr().cast(), Some(block), receiver) }
                .result()
                .unwrap();
            return Self::Cuda(sender);
        }
        let event = cl3::event::create_user_event(context.raw().unwrap().as_ptr()).unwrap();
        // SAFETY: the queue and the event are alive.
        let barrier =
            unsafe { cl3::command_queue::enqueue_barrier_with_wait_list(raw.as_ptr(), 1, &event) };
        drop(opencl3::event::Event::new(barrier.unwrap()));
        Self::OpenCl(opencl3::event::Event::new(event))
    }
}

impl Drop for Dam {
    fn drop(&mut self) {
        if let Self::OpenCl(event) = self {
            cl3::event::set_user_event_status(event.get(), cl3::event::CL_COMPLETE).unwrap();
        }
    }
}

/// Holds queues back as a [`Dam`] does, without taking their raw handles.
pub struct Hold {
    _dam: Dam,
    opened: Event,
}

impl Hold {
    pub fn new(context: &Context) -> Self {
        let queue = context.new_queue().unwrap();
        Self { _dam: Dam::new(context, &queue), opened: queue.record().unwrap() }
    }

    pub fn block(&self, queue: &Queue) {
        queue.wait_for(&self.opened).unwrap();
    }

    #[track_caller]
    pub fn assert_holds(&self) {
        assert!(!self.opened.is_complete().unwrap(), "something waited for the held work");
    }
}

pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, mut future) =
        (Arc::new(Unpark(thread::current())).into(), pin!(future.into_future()));
    loop {
        match future.as_mut().poll(&mut task::Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

/// The current CUDA context of this thread.
pub fn current_context() -> cu::CUcontext {
    let mut context = std::ptr::null_mut();
    // SAFETY: the pointer is valid to write.
    unsafe { cu::cuCtxGetCurrent(&mut context) }.result().unwrap();
    context
}
