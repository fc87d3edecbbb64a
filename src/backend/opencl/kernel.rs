//! OpenCL kernels. "Live" is meant as in the `driver` module.
//!
//! A `cl_kernel` holds its arguments, so setting them and enqueuing must not interleave between
//! threads. Queues therefore get instances of their own, each behind a lock.

use std::ffi::{CStr, CString};
use std::num::NonZeroU64;
use std::ptr::{self, null, null_mut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use opencl3::kernel::*;

use super::driver::OpenClDriver;
use super::sys::{self, Api, Object, cl, create, info};
use super::traits::Traits;
use crate::backend::{
    DriverError, Function, KernelAttributes, KernelInfo, Param, RawArg, RawQueue, Result, Shape,
};

/// Queues beyond this many share instances.
const INSTANCES: usize = 16;

/// An instance behind its lock, on a cache line of its own.
#[derive(Default)]
#[repr(align(64))]
struct Slot(Mutex<Instance>);

#[derive(Default)]
struct Instance {
    /// A `cl_kernel`, or 0 before its first use.
    raw: usize,
    arguments: Vec<Set>,
    has_had_shared: bool,
}

/// What an argument of an instance was last set to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Set {
    /// A whole buffer, by the number of its node.
    Buffer(NonZeroU64),
    Shared,
    Other,
}

pub(super) struct Kernel {
    api: Api,
    device: usize,
    program: usize,
    name: CString,
    /// The last is for the user's own calls, which may set any argument.
    instances: [Slot; INSTANCES + 1],
    info: KernelInfo,
}

impl Kernel {
    /// `exported` is what the program's binary says of the kernel's parameters.
    pub(super) fn new(
        driver: &OpenClDriver,
        program: usize,
        name: &CStr,
        exported: Option<&[Param]>,
    ) -> Result<Self> {
        let api = driver.api;
        // SAFETY: the program is live.
        let first = unsafe { create!(api, clCreateKernel(program as Object, name.as_ptr())) }?;
        let mut info = describe(&driver.traits, first as Object)
            .inspect_err(|_| driver.failed_releases.keep(release(api, first)))?;
        if let Some((params, exported)) = info.params.as_mut().zip(exported)
            && params.len() == exported.len()
            && params.contains(&Param::Unknown)
        {
            params.copy_from_slice(exported);
        }
        let mut instances = <[Slot; INSTANCES + 1]>::default();
        instances[0] = Slot(Mutex::new(Instance { raw: first, ..Instance::default() }));
        let device = driver.traits.device;
        Ok(Self { api, device, program, name: name.to_owned(), instances, info })
    }

    /// Locks an instance, and makes it at its first use.
    #[inline]
    fn instance(&self, index: usize) -> Result<MutexGuard<'_, Instance>> {
        let mut instance = self.instances[index].0.lock().unwrap_or_else(PoisonError::into_inner);
        if instance.raw == 0 {
            self.renew(&mut instance)?;
        }
        Ok(instance)
    }

    /// Gives an instance a new kernel. The driver keeps the old one until its launches have ended.
    #[cold]
    fn renew(&self, instance: &mut Instance) -> Result<()> {
        // SAFETY: the program is live, since it is the parent of this kernel's node.
        let new = unsafe {
            create!(self.api, clCreateKernel(self.program as Object, self.name.as_ptr()))
        }?;
        instance.arguments.fill(Set::Other);
        match std::mem::replace(&mut instance.raw, new) {
            0 => Ok(()),
            old => release(self.api, old),
        }
    }

    /// Says why a launch was refused.
    #[cold]
    fn explain(&self, queue: &RawQueue, shape: &Shape, error: DriverError) -> DriverError {
        let error = OpenClDriver::diagnose(self.api, queue, error);
        let is_about_size =
            matches!(error.code, sys::CL_INVALID_WORK_GROUP_SIZE | sys::CL_OUT_OF_RESOURCES);
        let threads: usize = shape.group.iter().product();
        if is_about_size && !error.is_final() && threads > self.info.max_group_threads {
            return DriverError::invalid(
                "the group is too large for this kernel; the driver promises `Kernel::max_group_size`",
            );
        }
        error
    }

    /// Sets the arguments, but for the buffers that the last launch left in place.
    ///
    /// # Safety
    ///
    /// The instance must be live, and each value valid for its size.
    unsafe fn set_arguments(&self, instance: &mut Instance, args: &[RawArg]) -> Result<()> {
        instance.arguments.resize(args.len(), Set::Other);
        // NVIDIA's driver refuses to launch a kernel whose argument was shared memory, and is a buffer.
        let was_shared = |(arg, &set)| set == Set::Shared && !matches!(arg, &RawArg::Unified(_));
        if instance.has_had_shared && args.iter().zip(&instance.arguments).any(was_shared) {
            self.renew(instance)?;
        }
        let kernel = instance.raw as Object;
        for ((index, arg), set) in (0..).zip(args).zip(&mut instance.arguments) {
            let (size, value, next) = match arg {
                RawArg::Memory(_, Some(node)) if *set == Set::Buffer(*node) => continue,
                RawArg::Memory(memory, node) => {
                    let next = node.map_or(Set::Other, Set::Buffer);
                    (size_of::<Object>(), ptr::from_ref(memory).cast(), next)
                }
                RawArg::Unified(address) => {
                    *set = Set::Shared;
                    instance.has_had_shared = true;
                    // SAFETY: the caller vouches for the kernel and the address.
                    unsafe {
                        cl!(self.api, clSetKernelArgSVMPointer(kernel, index, *address as Object))
                    }?;
                    continue;
                }
                RawArg::Value(value, size) => (*size, value.cast(), Set::Other),
                // OpenCL refuses a size of 0.
                RawArg::Local(bytes) => (*bytes.max(&1), null(), Set::Other),
                RawArg::Omitted => continue,
            };
            *set = Set::Other;
            // SAFETY: the caller vouches for the kernel, and the driver copies the value.
            match unsafe { cl!(self.api, clSetKernelArg(kernel, index, size, value)) } {
                Err(error) if error.code == sys::CL_INVALID_ARG_SIZE => {
                    return Err(DriverError::invalid("an argument's size is not its parameter's"));
                }
                result => result?,
            }
            *set = next;
        }
        Ok(())
    }
}

impl Function for Kernel {
    fn info(&self) -> &KernelInfo {
        &self.info
    }

    fn raw(&self) -> Result<usize> {
        Ok(self.instance(INSTANCES)?.raw)
    }

    fn attributes(&self) -> Result<KernelAttributes> {
        let instance = self.instance(0)?;
        let (api, kernel, device) = (self.api, instance.raw as Object, self.device as Object);
        let (multiple, private) =
            (CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE, CL_KERNEL_PRIVATE_MEM_SIZE);
        // SAFETY: the kernel is live, and its program was built for this device.
        let (preferred_multiple, private_bytes): (usize, u64) = unsafe {
            (
                info!(api, clGetKernelWorkGroupInfo(kernel, device, multiple))?,
                info!(api, clGetKernelWorkGroupInfo(kernel, device, private))?,
            )
        };
        Ok(KernelAttributes {
            parameters: self.info.params.as_ref().map(Vec::len),
            required_group: self.info.required_group,
            preferred_multiple,
            local_bytes: self.info.static_local_bytes,
            private_bytes: usize::try_from(private_bytes).unwrap_or(usize::MAX),
            constant_bytes: None,
            registers: None,
            ptx_version: None,
            binary_version: None,
        })
    }

    fn occupancy(&self, _: usize, _: usize) -> Result<u32> {
        Err(DriverError::unsupported("OpenCL does not tell a kernel's occupancy"))
    }

    unsafe fn launch(
        &self,
        queue: &RawQueue,
        timeline: usize,
        shape: &Shape,
        args: &[RawArg],
    ) -> Result<()> {
        let (api, on) = (self.api, queue.0 as Object);
        let mut instance = self.instance(timeline % INSTANCES)?;
        let offset = shape.extras.offset.as_ref().map_or(null(), |offset| offset.as_ptr());
        let threads = [0, 1, 2].map(|axis| shape.groups[axis] * shape.group[axis]);
        let axes = shape.dimensions;
        let (threads, group) = (threads.as_ptr(), shape.group.as_ptr());
        // SAFETY: the objects are live, the instance is locked, all sizes have three entries,
        // and the caller vouches for the arguments and the kernel.
        let enqueued = unsafe {
            self.set_arguments(&mut instance, args)?;
            let kernel = instance.raw as Object;
            cl!(
                api,
                clEnqueueNDRangeKernel(
                    on,
                    kernel,
                    axes,
                    offset,
                    threads,
                    group,
                    0,
                    null(),
                    null_mut()
                )
            )
        };
        drop(instance);
        enqueued.map_err(|error| self.explain(queue, shape, error))?;
        OpenClDriver::flush(api, queue);
        Ok(())
    }

    fn release(&self) -> Result<()> {
        let made = self
            .instances
            .iter()
            .map(|made| made.0.lock().unwrap_or_else(PoisonError::into_inner).raw);
        let mut outcome = Ok(());
        for kernel in made.filter(|&kernel| kernel != 0) {
            outcome = outcome.and(release(self.api, kernel));
        }
        outcome
    }
}

fn release(api: Api, kernel: usize) -> Result<()> {
    // SAFETY: each caller owns the kernel, and uses it no more.
    unsafe { cl!(api, clReleaseKernel(kernel as Object)) }
}

fn describe(traits: &Traits, kernel: Object) -> Result<KernelInfo> {
    let api = traits.api;
    let device = traits.device as Object;
    // SAFETY: the kernel was just made, for a program that was built for this device.
    let (count, threads, required, local): (u32, usize, [usize; 3], u64) = unsafe {
        (
            info!(api, clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS))?,
            info!(api, clGetKernelWorkGroupInfo(kernel, device, CL_KERNEL_WORK_GROUP_SIZE))?,
            info!(
                api,
                clGetKernelWorkGroupInfo(kernel, device, CL_KERNEL_COMPILE_WORK_GROUP_SIZE)
            )?,
            info!(api, clGetKernelWorkGroupInfo(kernel, device, CL_KERNEL_LOCAL_MEM_SIZE))?,
        )
    };
    // A program from a binary may know nothing of its parameters.
    let param = |index| -> Result<Param> {
        // SAFETY: as above, and the index is below the count.
        let (space, name): (u32, String) = unsafe {
            (
                info!(api, clGetKernelArgInfo(kernel, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER))?,
                info!(api, clGetKernelArgInfo(kernel, index, CL_KERNEL_ARG_TYPE_NAME))?,
            )
        };
        Ok(match space {
            CL_KERNEL_ARG_ADDRESS_GLOBAL | CL_KERNEL_ARG_ADDRESS_CONSTANT => Param::Memory,
            CL_KERNEL_ARG_ADDRESS_LOCAL => Param::Local,
            _ => Param::Value(size_of_builtin(&name)),
        })
    };
    Ok(KernelInfo {
        params: Some((0..count).map(|index| param(index).unwrap_or(Param::Unknown)).collect()),
        local_is_implicit: false,
        compiles_late: true,
        max_group_threads: threads,
        // NVIDIA's driver says 256 for every kernel and rusticl 32, and both run 1,024.
        refuse_groups_above: threads.max(traits.max_group_threads),
        required_group: (!required.contains(&0)).then_some(required),
        static_local_bytes: usize::try_from(local).unwrap_or(usize::MAX),
    })
}

/// The size of a scalar or vector type of OpenCL C. Not every driver checks it.
fn size_of_builtin(name: &str) -> Option<usize> {
    let scalar = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let lanes = match &name[scalar.len()..] {
        "" => 1,
        "2" => 2,
        "3" | "4" => 4,
        "8" => 8,
        "16" => 16,
        _ => return None,
    };
    match scalar {
        "char" | "uchar" => Some(lanes),
        "short" | "ushort" | "half" => Some(2 * lanes),
        "int" | "uint" | "float" => Some(4 * lanes),
        "long" | "ulong" | "double" => Some(8 * lanes),
        _ => None,
    }
}
