//! The CUDA backend: start-up and devices.

mod arrays;
mod context;
mod current;
mod driver;
mod function;
mod graph;
mod image;
mod lent;
mod library;
mod memory;
mod module;
mod nvrtc;
mod params;
mod peers;
mod rect;
mod special;
mod stream;
pub(super) mod sys;
mod toolkit;
mod traits;

use std::ffi::c_int;
use std::ptr;

use self::context::Context;
use self::driver::CudaDriver;
use self::library::text;
use self::sys::value::*;
use self::sys::{code, cu};
use self::traits::{Traits, version};
use super::{
    Adapter, Backend, DeviceInfo, DeviceKind, Discovery, Driver, DriverError, Feature, Result,
};

/// What CUDA's programming guide promises of every allocation.
const ALIGNMENT: usize = 256;

pub(super) fn discover() -> Result<Discovery, String> {
    sys::load()?;
    let (mut version, mut count) = (0, 0);
    // SAFETY: the driver is loaded, and the pointers are valid to write.
    let mut start = || unsafe {
        cu!(cuInit(0))?;
        cu!(cuDriverGetVersion(&mut version))?;
        cu!(cuDeviceGetCount(&mut count))
    };
    start().map_err(|error| match error.code {
        code::STUB_LIBRARY => format!(
            "{error}: this libcuda is the toolkit's stub; take its `stubs` folder off the library \
             path, and install NVIDIA's driver"
        ),
        code::NO_DEVICE => format!("{error}: there is no device, or CUDA_VISIBLE_DEVICES hides it"),
        _ => format!("{error}: check the driver with `nvidia-smi`"),
    })?;

    let mut found = Discovery::default();
    for ordinal in 0..count {
        match Device::query(version, ordinal) {
            Ok(device) => found.devices.push(Box::new(device)),
            Err(error) => found.problems.push(format!("device {ordinal}: {error}")),
        }
    }
    if count <= 0 {
        found.problems.push("the driver lists no device".into());
    }
    Ok(found)
}

struct Device {
    info: DeviceInfo,
    traits: Traits,
}

impl Device {
    fn query(cuda_version: c_int, ordinal: c_int) -> Result<Self> {
        let (mut device, mut memory) = (0, 0);
        let (mut name, mut pci, mut uuid) = ([0u8; 256], [0u8; 32], [0u8; 16]);
        // SAFETY: each pointer is valid for the length that the call is given or implies.
        let (has_uuid, has_pci) = unsafe {
            cu!(cuDeviceGet(&mut device, ordinal))?;
            cu!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
            cu!(cuDeviceTotalMem_v2(&mut memory, device))?;
            (
                cu!(cuDeviceGetUuid_v2(&mut uuid, device)).is_ok(),
                cu!(cuDeviceGetPCIBusId(pci.as_mut_ptr().cast(), 31, device)).is_ok(),
            )
        };
        let attribute = |which| attribute(device, which);
        let has = |which| attribute(which).map(|value| value != 0);
        let size = |which| attribute(which).map(|value| usize::try_from(value).unwrap_or(0));

        let traits = Traits {
            device,
            cuda_version,
            architecture: attribute(DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? * 10
                + attribute(DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            has_pools: has(DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)?,
            warp_size: attribute(DEVICE_ATTRIBUTE_WARP_SIZE)?.unsigned_abs(),
            max_local_bytes: attribute(DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                .max(attribute(DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?),
        };
        let info = DeviceInfo {
            backend: Backend::Cuda,
            index: ordinal.unsigned_abs() as usize,
            raw: device.unsigned_abs() as usize,
            name: text(&name),
            driver_version: format!("CUDA {}.{}", cuda_version / 1000, cuda_version % 1000 / 10),
            vendor: "NVIDIA".into(),
            kind: DeviceKind::Gpu,
            compute_capability: Some(version(traits.architecture)),
            warp_size: Some(traits.warp_size),
            features: Feature::list([
                (Feature::Half, traits.architecture >= 53),
                (Feature::Double, true),
                (Feature::Images, true),
                // Without this, the host faults if it touches such memory while any kernel runs.
                (Feature::UnifiedMemory, has(DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)?),
                // cuda.h names this attribute for all of IPC.
                (Feature::Export, has(DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED)?),
                (Feature::Cooperative, has(DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)?),
                (Feature::Clusters, has(DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)?),
            ]),
            extensions: Vec::new(),
            memory: memory as u64,
            compute_units: attribute(DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?.unsigned_abs(),
            uuid: has_uuid.then_some(uuid),
            pci_address: has_pci.then(|| text(&pci).to_ascii_lowercase()),
            max_allocation: memory as u64,
            alignment: ALIGNMENT,
            slice_alignment: Some(1),
            max_local_bytes: usize::try_from(traits.max_local_bytes).unwrap_or(0),
            max_group_threads: size(DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            max_group: [
                size(DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
                size(DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
                size(DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
            ],
            max_groups: [
                size(DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
                size(DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
                size(DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
            ],
        };
        Ok(Self { info, traits })
    }
}

impl Adapter for Device {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn ask(&self, query: u32) -> Result<Vec<u8>> {
        Ok(attribute(self.traits.device, query.cast_signed())?.to_ne_bytes().into())
    }

    fn open(&self) -> Result<Box<dyn Driver>> {
        let (mut raw, device) = (ptr::null_mut(), self.traits.device);
        // SAFETY: the pointer is valid to write.
        unsafe { cu!(cuDevicePrimaryCtxRetain(&mut raw, device)) }?;
        // SAFETY: the context was retained just now. If it is not kept, it is released once.
        let context = unsafe {
            Context::new(raw, self.traits)
                .inspect_err(|_| _ = cu!(cuDevicePrimaryCtxRelease_v2(device)))?
        };
        Ok(Box::new(CudaDriver::new(context)))
    }

    unsafe fn borrow(&self, context: usize) -> Result<Box<dyn Driver>> {
        // SAFETY: the caller vouches for the context.
        let context = unsafe { Context::new(context as sys::CUcontext, self.traits) }?;
        let (_bound, mut device) = (context.bind()?, 0);
        // SAFETY: the pointer is valid to write.
        unsafe { cu!(cuCtxGetDevice(&mut device)) }?;
        if device != self.traits.device {
            return Err(DriverError::invalid("the context belongs to another device"));
        }
        Ok(Box::new(CudaDriver::new(context)))
    }
}

fn attribute(device: sys::CUdevice, which: c_int) -> Result<c_int> {
    let mut value = 0;
    // SAFETY: the pointer is valid to write.
    unsafe { cu!(cuDeviceGetAttribute(&mut value, which, device)) }.map(|()| value)
}
