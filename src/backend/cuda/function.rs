//! CUDA kernels and their launches. "Live" is meant as in the `driver` module.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;

use smallvec::SmallVec;

use super::context::Context;
use super::sys::value::*;
use super::sys::{CUfunction, CUstream, code, cu, erase, stream};
use super::traits::version;
use crate::backend::{
    DriverError, Extras, Function, INLINE_ARGS, KernelAttributes, KernelInfo, RawArg, RawQueue,
    Result, Shape,
};

/// The pointers to a launch's arguments.
pub(super) type Params = SmallVec<[*mut c_void; INLINE_ARGS]>;

/// The sizes of a launch, as the driver takes them.
#[derive(Clone, Copy)]
pub(super) struct Launch {
    pub(super) groups: [u32; 3],
    pub(super) group: [u32; 3],
    pub(super) local_bytes: u32,
}

impl Launch {
    /// Adds the arguments to `params`. The sizes were checked against limits that are `int`s.
    #[inline(always)]
    pub(super) fn new(shape: &Shape, args: &[RawArg], params: &mut Params) -> Self {
        let mut local_bytes = 0;
        for arg in args {
            params.push(match arg {
                RawArg::Memory(address, _) | RawArg::Unified(address) => {
                    ptr::from_ref(address).cast_mut().cast()
                }
                RawArg::Value(value, _) => value.cast_mut().cast(),
                RawArg::Local(bytes) => {
                    local_bytes += *bytes as u32;
                    continue;
                }
                RawArg::Omitted => continue,
            });
        }
        let narrow = |[x, y, z]: [usize; 3]| [x as u32, y as u32, z as u32];
        Self { groups: narrow(shape.groups), group: narrow(shape.group), local_bytes }
    }
}

/// `CUlaunchAttribute`.
#[repr(C)]
pub(super) struct Attribute {
    pub(super) id: c_int,
    pub(super) value: AttributeValue,
}

#[repr(C, align(8))]
pub(super) struct AttributeValue([c_uint; 16]);

impl Attribute {
    pub(super) fn all(extras: &Extras) -> SmallVec<[Self; 2]> {
        let new = |id, words: &[c_uint]| {
            let mut value = AttributeValue([0; 16]);
            value.0[..words.len()].copy_from_slice(words);
            Self { id, value }
        };
        let cooperative = extras.is_cooperative.then(|| new(LAUNCH_ATTRIBUTE_COOPERATIVE, &[1]));
        let cluster = extras.cluster.map(|size| new(LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &size));
        cooperative.into_iter().chain(cluster).collect()
    }
}

/// `CUlaunchConfig`.
#[repr(C)]
struct Config {
    groups: [c_uint; 3],
    group: [c_uint; 3],
    local_bytes: c_uint,
    stream: CUstream,
    attributes: *const Attribute,
    count: c_uint,
}

/// Says why a launch with [`Extras`] was refused.
pub(super) fn explain(error: DriverError) -> DriverError {
    match error.code {
        code::COOPERATIVE_LAUNCH_TOO_LARGE => DriverError::invalid(
            "a cooperative grid must fit on the device at once; see `Kernel::occupancy`",
        ),
        code::INVALID_CLUSTER_SIZE => {
            DriverError::invalid("the device or the kernel allows no cluster of that size")
        }
        _ => error,
    }
}

pub(super) struct CudaFunction {
    pub(super) context: Context,
    pub(super) raw: usize,
    pub(super) info: KernelInfo,
}

impl CudaFunction {
    /// # Safety
    ///
    /// As for [`Function::launch`].
    #[inline(never)]
    unsafe fn launch_with_extras(
        &self,
        queue: &RawQueue,
        shape: &Shape,
        args: &[RawArg],
    ) -> Result<()> {
        let mut params = Params::new();
        let Launch { groups, group, local_bytes } = Launch::new(shape, args, &mut params);
        let all = Attribute::all(&shape.extras);
        let (attributes, count) = (all.as_ptr(), all.len() as c_uint);
        let config =
            Config { groups, group, local_bytes, stream: stream(queue), attributes, count };
        let function = self.raw as CUfunction;
        let _bound = self.context.bind()?;
        // SAFETY: as in `launch`, and the attributes outlive the call.
        unsafe {
            cu!(cuLaunchKernelEx(erase(&config), function, params.as_mut_ptr(), ptr::null_mut()))
        }
        .map_err(explain)
    }
}

impl Function for CudaFunction {
    fn info(&self) -> &KernelInfo {
        &self.info
    }

    fn raw(&self) -> Result<usize> {
        Ok(self.raw)
    }

    fn attributes(&self) -> Result<KernelAttributes> {
        let _bound = self.context.bind()?;
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: the function is live, and the pointer valid to write.
            unsafe { cu!(cuFuncGetAttribute(&mut value, attribute, self.raw as CUfunction)) }?;
            Ok(value)
        };
        let size = |attribute| get(attribute).map(|value| value.unsigned_abs() as usize);
        Ok(KernelAttributes {
            parameters: self.info.params.as_ref().map(Vec::len),
            required_group: self.info.required_group,
            preferred_multiple: self.context.traits.warp_size as usize,
            local_bytes: self.info.static_local_bytes,
            private_bytes: size(FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
            constant_bytes: Some(size(FUNC_ATTRIBUTE_CONST_SIZE_BYTES)?),
            registers: Some(get(FUNC_ATTRIBUTE_NUM_REGS)?.unsigned_abs()),
            ptx_version: Some(version(get(FUNC_ATTRIBUTE_PTX_VERSION)?)),
            binary_version: Some(version(get(FUNC_ATTRIBUTE_BINARY_VERSION)?)),
        })
    }

    fn occupancy(&self, threads: usize, local_bytes: usize) -> Result<u32> {
        let (_bound, mut groups) = (self.context.bind()?, 0);
        let threads = c_int::try_from(threads).unwrap_or(c_int::MAX);
        let raw = self.raw as CUfunction;
        // SAFETY: the function is live, and the pointer valid to write.
        unsafe {
            cu!(cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut groups, raw, threads, local_bytes))
        }?;
        Ok(groups.unsigned_abs())
    }

    unsafe fn launch(
        &self,
        queue: &RawQueue,
        _: usize,
        shape: &Shape,
        args: &[RawArg],
    ) -> Result<()> {
        if shape.extras.is_cooperative || shape.extras.cluster.is_some() {
            // SAFETY: the contract is the caller's.
            return unsafe { self.launch_with_extras(queue, shape, args) };
        }
        let mut params = Params::new();
        let Launch { groups: [gx, gy, gz], group: [x, y, z], local_bytes: local } =
            Launch::new(shape, args, &mut params);
        let (function, on) = (self.raw as CUfunction, stream(queue));
        let (params, extra) = (params.as_mut_ptr(), ptr::null_mut());
        self.context.on_stream(
            queue,
            #[inline(always)]
            // SAFETY: the objects are live, the driver copies the arguments before it returns, and
            // the caller vouches for the kernel.
            || unsafe {
                cu!(cuLaunchKernel(function, gx, gy, gz, x, y, z, local, on, params, extra))
            },
        )
    }

    /// A function is part of its module.
    fn release(&self) -> Result<()> {
        Ok(())
    }
}
