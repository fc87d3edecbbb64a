//! What the handles need of a driver, with a trait for each kind of object. Only the modules below
//! this one name a driver, and none of them imports anything from above.
//!
//! A raw object is not `Copy`, and its release takes it by value. It is stored only in a node's
//! resource, as is the [`Driver`]. To hold a reference to either is therefore to be under a pass, a
//! drain or a release, and shows that the object and its context are unreleased. The handles check
//! that the objects of one call belong to one context.

// With a backend switched off, what only it would construct goes unused.
#![cfg_attr(not(all(feature = "cuda", feature = "opencl")), allow(dead_code))]

mod binding;
mod commands;
pub(crate) mod compiler;
#[cfg(feature = "cuda")]
mod cuda;
mod device;
mod driver;
mod error;
mod images;
pub(crate) mod includes;
mod memory;
#[cfg(feature = "opencl")]
mod opencl;
mod program;
mod raw;
mod special;

use once_cell::sync::OnceCell;

pub(crate) use self::binding::Binding;
pub(crate) use self::commands::*;
#[cfg(feature = "cudarc-0_19")]
pub(crate) use self::cuda::sys::error as cuda_error;
pub(crate) use self::device::{Adapter, DeviceInfo, Discovery};
pub use self::device::{Backend, DeviceKind, Feature};
pub use self::driver::CachePreference;
pub(crate) use self::driver::*;
pub(crate) use self::error::{BuildFailure, Class, DriverError, Result};
pub(crate) use self::images::*;
pub use self::images::{Channel, Coordinates, Edge, Filter, PixelFormat};
pub(crate) use self::memory::*;
#[cfg(feature = "opencl3-0_12")]
pub(crate) use self::opencl::sys::error as opencl_error;
pub use self::program::KernelAttributes;
pub(crate) use self::program::*;
pub(crate) use self::raw::{At, Pitched, RawEvent, RawMemory, RawQueue};
pub(crate) use self::special::*;

/// Starts a backend, once for the process. PoCL gives wrong answers to concurrent first calls.
pub(crate) fn discover(backend: Backend) -> &'static Discovery {
    static FOUND: [OnceCell<Discovery>; 2] = [const { OnceCell::new() }; 2];
    FOUND[backend as usize].get_or_init(|| {
        let _watch = lastcall_shutdown::keep_guard_newest();
        let found = match backend {
            #[cfg(feature = "cuda")]
            Backend::Cuda => cuda::discover(),
            #[cfg(feature = "opencl")]
            Backend::OpenCl => opencl::discover(),
            #[allow(unreachable_patterns)]
            _ => Err(format!("this program was built without lastcall's `{backend}` feature")),
        };
        found.unwrap_or_else(|problem| Discovery { devices: Vec::new(), problems: vec![problem] })
    })
}
