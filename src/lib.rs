//! CUDA and OpenCL through handles that shut down in order, so that programs end cleanly.
//!
//! Every handle is a node in a dependency graph. [`Runtime::shutdown`], or an exit guard when
//! nobody calls it, stops other threads at a gate, waits for the device, and releases children
//! before parents, all before the driver begins to tear itself down.
//!
//! ```
//! use lastcall::{Grid, Runtime, Source};
//!
//! const CUDA_C: &str = r#"extern "C" __global__ void scale(float *data, float by, unsigned n) {
//!     unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
//!     if (i < n) data[i] *= by;
//! }"#;
//! const OPENCL_C: &str = "kernel void scale(global float *data, float by, uint n) {
//!     size_t i = get_global_id(0);
//!     if (i < n) data[i] *= by;
//! }";
//!
//! let runtime = Runtime::new();
//! let context = runtime.default_device()?.open()?;
//! let queue = context.new_queue()?;
//! let program = context.build(Source::new().cuda_c(CUDA_C).opencl_c(OPENCL_C))?;
//! let scale = program.kernel("scale")?;
//! let mut data = queue.upload(&[1.0f32, 2.0, 3.0])?;
//! // SAFETY: the arguments are those of `scale`, which stays within `n` elements.
//! unsafe { queue.launch(&scale, Grid::threads(3), (&mut data, 2.0f32, 3u32))? };
//! assert_eq!(queue.download(&data)?, [2.0, 4.0, 6.0]);
//!
//! assert!(runtime.shutdown().is_clean());
//! assert!(matches!(queue.finish(), Err(lastcall::Error::ShutDown { .. })));
//! # Ok::<(), lastcall::Error>(())
//! ```
//!
//! `docs/guide.md` goes on from here to an inference server.
//!
//! # Handles
//!
//! Handles are `Send + Sync + 'static`, and may be dropped in any order, forgotten, or left in
//! statics and thread-locals. Dropping one never blocks and never panics: its object is released
//! after its children and after the work that uses it.
//!
//! # Which copy to use
//!
//! | To the device | To the host | The host's memory | The call waits | Use it for |
//! |---|---|---|---|---|
//! | [`write`](Queue::write), [`upload`](Queue::upload) | [`read`](Queue::read), [`download`](Queue::download) | any slice | for the copy, and all before it on the queue | setting up, and results that you need now |
//! | [`write_nowait`](Queue::write_nowait), [`upload_nowait`](Queue::upload_nowait) | | any slice, which is copied at once | no | inputs between kernels |
//! | [`write_async`](Queue::write_async) | [`read_async`](Queue::read_async) | [`Pinned`], which the [`Transfer`] gives back | no | large data, beside other work |
//! | [`write_rect`](Queue::write_rect), [`write_image`](Queue::write_image) | [`download_rect`](Queue::download_rect), [`download_image`](Queue::download_image) | any slice, without gaps | only to the host | rectangles and boxes |
//!
//! `upload` and `download` allocate what they copy to. Between buffers there is
//! [`copy`](Queue::copy), which waits only if their contexts differ.
//!
//! # Errors
//!
//! Any method that returns a [`Result`] may fail with [`Error::ShutDown`], [`Error::Forked`],
//! [`Error::DeviceFault`], [`Error::ContextLost`] or [`Error::Driver`]. Methods name only
//! their other errors.

mod backend;
mod base;
mod device;
#[cfg(doctest)]
#[doc = include_str!("../docs/guide.md")]
mod guide {}
mod interop;
mod launch;
#[cfg(doctest)]
mod lifetime_rules;
mod lineage;
mod memory;
mod program;
mod queue;
mod recording;
pub mod testing;
mod track;

#[cfg(feature = "protect")]
pub use lastcall_protect::{Error as ProtectError, ErrorKind as ProtectErrorKind, protect};
pub use lastcall_shutdown::{
    ExitMode, GuardWatch, Incident, NodeInfo, Overrun, Report, Request, Snapshot, interpose_exit,
    keep_guard_newest, rearm_guard,
};

pub use self::backend::{
    Backend, CachePreference, Channel, Coordinates, DeviceKind, Edge, Feature, Filter,
    KernelAttributes, PixelFormat,
};
pub use self::base::dims::Dims;
pub use self::base::error::{BuildError, Error, ErrorKind, Result};
pub use self::base::plain::Plain;
pub use self::device::Device;
pub use self::device::context::{Context, Limit};
pub use self::device::runtime::{Pass, Runtime, RuntimeBuilder};
#[cfg(feature = "cudarc-0_19")]
pub use self::interop::bridge::cudarc::{CudarcMut, CudarcRef, CudarcStream};
#[cfg(feature = "opencl3-0_12")]
pub use self::interop::bridge::opencl3::{Opencl3Mut, Opencl3Ref};
pub use self::interop::managed::{Manage, Managed, ManagedMut, ManagedRef, Parent};
pub use self::interop::raw::RawHandle;
pub use self::launch::args::{Arg, ArgList, Args, Local, Nullable};
pub use self::launch::grid::Grid;
pub use self::memory::buffer::Buffer;
pub use self::memory::copy::rect::Rect;
pub use self::memory::copy::transfer::{Transfer, TransferError, TransferFuture};
pub use self::memory::export::Exported;
pub use self::memory::image::{Image, Sampler};
pub use self::memory::mapping::{Mapped, MappedMut};
pub use self::memory::pinned::{Pinned, PinnedMut, PinnedRef};
pub use self::memory::slice::{Slice, SliceMut};
pub use self::memory::view::View;
pub use self::program::Program;
pub use self::program::kernel::Kernel;
pub use self::program::source::Source;
pub use self::queue::callback::EventFuture;
pub use self::queue::event::Event;
pub use self::queue::{Queue, QueueBuilder};
pub use self::recording::{Recorder, Recording};
