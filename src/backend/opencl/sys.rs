//! OpenCL through cl3, the raw layer of opencl3.
//!
//! Its table of functions returns `None` for a missing symbol. The layers above it are left
//! alone, since they panic on a driver's answers.

use std::ffi::c_void;
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(super) use opencl3::error_codes::*;

use crate::backend::{Class, DriverError, Result};

/// The type of every OpenCL object.
pub(super) type Object = *mut c_void;

/// NVIDIA's code for an illegal access by a kernel.
const NVIDIA_ILLEGAL_ACCESS: i32 = -9999;

/// The loaded library, as one device may use it.
#[derive(Clone, Copy)]
pub(super) struct Api {
    pub(super) table: &'static cl3::OpenClRuntime,
    /// Oclgrind is not thread-safe, and the library's own threads call drivers too.
    pub(super) is_serial: bool,
}

impl Api {
    #[inline]
    pub(super) fn turn(&self) -> Option<MutexGuard<'static, ()>> {
        static TURN: Mutex<()> = Mutex::new(());
        self.is_serial.then(|| TURN.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// cl3 declares its functions safe, which they are not. This makes each [`call`] unsafe.
///
/// # Safety
///
/// The call next to it must be sound.
#[inline]
pub(super) unsafe fn vouch() {}

/// Calls a function, and returns what it does, or `None` if the library lacks it.
macro_rules! call {
    ($api:expr, $function:ident($($argument:expr),* $(,)?)) => {{
        $crate::backend::opencl::sys::vouch();
        let _turn = $api.turn();
        $api.table.$function($($argument),*)
    }};
}

/// Calls a function that returns a status.
macro_rules! cl {
    ($api:expr, $function:ident($($argument:expr),* $(,)?)) => {{
        let status = $crate::backend::opencl::sys::call!($api, $function($($argument),*));
        $crate::backend::opencl::sys::check(stringify!($function), status)
    }};
}

/// Calls a function that returns an object, and a status through its last parameter.
macro_rules! create {
    ($api:expr, $function:ident($($argument:expr),* $(,)?)) => {{
        let mut status = 0;
        let object = $crate::backend::opencl::sys::call!($api, $function($($argument,)* &mut status));
        $crate::backend::opencl::sys::created(stringify!($function), object, status)
    }};
}

/// Calls a `clGet…Info` function, and returns the answer as an [`Info`].
macro_rules! info {
    ($api:expr, $function:ident($($argument:expr),*)) => {
        $crate::backend::opencl::sys::Info::query(|size, value, written| {
            $crate::backend::opencl::sys::cl!($api, $function($($argument,)* size, value, written))
        })
    };
}
pub(super) use {call, cl, create, info};

#[inline]
pub(super) fn check(call: &'static str, status: Option<i32>) -> Result<()> {
    match status {
        Some(CL_SUCCESS) => Ok(()),
        status => Err(error(call, status.unwrap_or(DLOPEN_FUNCTION_NOT_AVAILABLE))),
    }
}

pub(super) fn created(call: &'static str, object: Option<Object>, status: i32) -> Result<usize> {
    check(call, object.map(|_| status))?;
    let object = object.filter(|object| !object.is_null());
    object.map(|object| object as usize).ok_or_else(|| error(call, CL_INVALID_VALUE))
}

#[cold]
pub(crate) fn error(call: &'static str, code: i32) -> DriverError {
    let (class, name) = match code {
        CL_MEM_OBJECT_ALLOCATION_FAILURE => (Class::OutOfMemory, error_text(code)),
        NVIDIA_ILLEGAL_ACCESS => (Class::Fault, "NVIDIA's code for an illegal access"),
        _ => (Class::Other, error_text(code)),
    };
    DriverError { call, code, name, class }
}

/// A type that a `clGet…Info` function can answer with.
pub(super) trait Info: Sized {
    /// `get` takes the room, where to write, and where to put the size.
    fn query(get: impl Fn(usize, *mut c_void, *mut usize) -> Result<()>) -> Result<Self>;
}

macro_rules! fixed_info {
    ($($type:ty),*) => {$(
        impl Info for $type {
            fn query(get: impl Fn(usize, *mut c_void, *mut usize) -> Result<()>) -> Result<Self> {
                let mut value = Self::default();
                get(size_of::<Self>(), ptr::from_mut(&mut value).cast(), ptr::null_mut())?;
                Ok(value)
            }
        }
    )*};
}
fixed_info!(i32, u32, u64, usize, [u8; 16], [u32; 4], [usize; 3]);

impl<T: bytemuck::Pod> Info for Vec<T> {
    fn query(get: impl Fn(usize, *mut c_void, *mut usize) -> Result<()>) -> Result<Self> {
        let (mut size, mut values) = (0, Vec::new());
        get(0, ptr::null_mut(), &mut size)?;
        let count = size.div_ceil(size_of::<T>());
        values.try_reserve_exact(count).map_err(|_| error("malloc", CL_OUT_OF_HOST_MEMORY))?;
        values.resize(count, T::zeroed());
        if size > 0 {
            get(size, values.as_mut_ptr().cast(), ptr::null_mut())?;
        }
        Ok(values)
    }
}

impl Info for String {
    fn query(get: impl Fn(usize, *mut c_void, *mut usize) -> Result<()>) -> Result<Self> {
        let bytes = Vec::<u8>::query(get)?;
        let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
        Ok(String::from_utf8_lossy(text).trim().to_owned())
    }
}
