//! The OpenCL backend, for version 1.2 and later: start-up and devices.

mod context;
mod driver;
mod envelope;
mod headers;
mod images;
mod kernel;
mod memory;
mod options;
mod pinned;
mod program;
#[cfg(target_os = "linux")]
mod signals;
#[cfg(not(target_os = "linux"))]
mod signals {
    pub(super) fn preserving_handlers<T>(call: impl FnOnce() -> T) -> T {
        call()
    }
}
mod special;
mod svm_maps;
pub(super) mod sys;
mod traits;

use std::ptr;

use opencl3::context::context::{CL_CONTEXT_DEVICES, CL_CONTEXT_PLATFORM};
use opencl3::device::*;
use opencl3::platform::platform::{CL_PLATFORM_NAME, CL_PLATFORM_PROFILE, CL_PLATFORM_VERSION};

use self::driver::OpenClDriver;
use self::signals::preserving_handlers;
use self::sys::{Api, Object, cl, create, info};
use self::traits::Traits;
use super::compiler::variables;
use super::{
    Adapter, Backend, DeviceInfo, DeviceKind, Discovery, Driver, DriverError, Feature, Result,
};

const INSTALL: &str =
    "install the device's OpenCL driver, or PoCL for the CPU (`pocl-opencl-icd` on Debian)";

pub(super) fn discover() -> Result<Discovery, String> {
    preserving_handlers(find_devices)
}

fn find_devices() -> Result<Discovery, String> {
    let table = cl3::load_library().as_ref();
    let table = table.map_err(|error| format!("no loader was found ({error}); {INSTALL}"))?;
    let api = Api { table, is_serial: false };
    // SAFETY: `list` passes room for as many platforms as it says.
    let platforms = list(|room, to, count| unsafe { cl!(api, clGetPlatformIDs(room, to, count)) })
        .map_err(|error| format!("{error}; {INSTALL}"))?;
    if platforms.is_empty() {
        return Err(format!("the loader found no driver that it could load; {INSTALL}"));
    }

    let mut found = Discovery::default();
    for platform in platforms {
        // SAFETY: the loader returned this platform.
        let name = unsafe { info!(api, clGetPlatformInfo(platform, CL_PLATFORM_NAME)) };
        let name: String = name.unwrap_or_else(|_| "a platform without a name".into());
        let api = Api { is_serial: name.contains("Oclgrind"), ..api };
        // SAFETY: as above, and `list` passes room for as many devices as it says.
        let devices = list(|room, to, count| unsafe {
            cl!(api, clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, room, to, count))
        });
        match &devices {
            Ok(devices) if devices.is_empty() => {
                found.problems.push(format!("{name} has no device; {INSTALL}"));
            }
            Ok(_) => {}
            Err(error) => found.problems.push(format!("{name}: {error}")),
        }
        for device in devices.into_iter().flatten() {
            match Device::query(api, platform, &name, device, found.devices.len()) {
                Ok(device) => found.devices.push(Box::new(device)),
                Err(error) => found.problems.push(format!("a device of {name}: {error}")),
            }
        }
    }
    Ok(found)
}

/// Asks for a count, and then for that many objects. Having none is no error.
fn list(get: impl Fn(u32, *mut Object, *mut u32) -> Result<()>) -> Result<Vec<Object>> {
    /// More than any machine has, and few enough to allocate if a broken driver says nonsense.
    const MOST: u32 = 4096;
    let mut count = 0;
    match get(0, ptr::null_mut(), &mut count) {
        Err(error)
            if matches!(error.code, sys::CL_DEVICE_NOT_FOUND | sys::CL_PLATFORM_NOT_FOUND_KHR) =>
        {
            return Ok(Vec::new());
        }
        result => result?,
    }
    let mut objects = vec![ptr::null_mut(); count.min(MOST) as usize];
    if count > 0 {
        get(count.min(MOST), objects.as_mut_ptr(), ptr::null_mut())?;
    }
    objects.retain(|object| !object.is_null());
    Ok(objects)
}

struct Device {
    info: DeviceInfo,
    platform: usize,
    traits: Traits,
}

impl Device {
    fn query(
        api: Api,
        platform: Object,
        platform_name: &str,
        device: Object,
        index: usize,
    ) -> Result<Self> {
        fn get<T: sys::Info>(api: Api, device: Object, what: u32) -> Result<T> {
            // SAFETY: the platform returned this device, and the driver is told the room it has.
            unsafe { info!(api, clGetDeviceInfo(device, what)) }
        }
        let version: String = get(api, device, CL_DEVICE_VERSION)?;
        if version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1") {
            return Err(DriverError::unsupported("it is older than OpenCL 1.2; update its driver"));
        }
        if get::<u32>(api, device, CL_DEVICE_AVAILABLE)? == 0 {
            return Err(DriverError::unsupported("its driver says that it is not available"));
        }
        let extensions: String = get(api, device, CL_DEVICE_EXTENSIONS)?;
        let extensions: Vec<_> = extensions.split_whitespace().map(str::to_owned).collect();
        let has = |name| extensions.iter().any(|extension| extension == name);
        // An older driver may lack the function, even if it answers the query.
        let is_at_least = |least: &str| version.as_str() >= least;
        let has_svm = is_at_least("OpenCL 2.0")
            && get(api, device, CL_DEVICE_SVM_CAPABILITIES).is_ok_and(|kinds: u64| kinds != 0);
        let has_spirv = is_at_least("OpenCL 2.1")
            && get(api, device, CL_DEVICE_IL_VERSION).is_ok_and(|il: String| il.contains("SPIR-V"));
        let number =
            |extension, what| has(extension).then(|| get(api, device, what).ok()).flatten();
        let of_nvidia = |what| number("cl_nv_device_attribute_query", what);
        let uuid = has("cl_khr_device_uuid").then(|| get(api, device, CL_DEVICE_UUID_KHR).ok());
        let pci =
            has("cl_khr_pci_bus_info").then(|| get(api, device, CL_DEVICE_PCI_BUS_INFO_KHR).ok());
        let sizes: Vec<usize> = get(api, device, CL_DEVICE_MAX_WORK_ITEM_SIZES)?;
        let local_bytes: u64 = get(api, device, CL_DEVICE_LOCAL_MEM_SIZE)?;
        let alignment_bits: u32 = get(api, device, CL_DEVICE_MEM_BASE_ADDR_ALIGN)?;
        let driver_version: String = get(api, device, CL_DRIVER_VERSION)?;
        let alignment = (alignment_bits as usize / 8).max(1);
        let slice_alignment =
            has_sound_sub_buffers(platform_name, &driver_version).then_some(alignment);

        let info = DeviceInfo {
            backend: Backend::OpenCl,
            index,
            raw: device as usize,
            name: get(api, device, CL_DEVICE_NAME)?,
            driver_version,
            vendor: get(api, device, CL_DEVICE_VENDOR)?,
            kind: kind(get(api, device, CL_DEVICE_TYPE)?),
            compute_capability: of_nvidia(CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV)
                .zip(of_nvidia(CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV)),
            warp_size: of_nvidia(CL_DEVICE_WARP_SIZE_NV)
                .or_else(|| number("cl_amd_device_attribute_query", CL_DEVICE_WAVEFRONT_WIDTH_AMD)),
            features: Feature::list([
                (Feature::Half, has("cl_khr_fp16")),
                (Feature::Double, has("cl_khr_fp64")),
                (Feature::Images, get::<u32>(api, device, CL_DEVICE_IMAGE_SUPPORT)? != 0),
                (Feature::UnifiedMemory, has_svm),
                (Feature::Spirv, has_spirv),
                (Feature::Offsets, true),
            ]),
            memory: get(api, device, CL_DEVICE_GLOBAL_MEM_SIZE)?,
            compute_units: get(api, device, CL_DEVICE_MAX_COMPUTE_UNITS)?,
            uuid: uuid.flatten(),
            pci_address: pci.flatten().map(|[domain, bus, slot, function]: [u32; 4]| {
                format!("{domain:04x}:{bus:02x}:{slot:02x}.{function:x}")
            }),
            max_allocation: get(api, device, CL_DEVICE_MAX_MEM_ALLOC_SIZE)?,
            alignment,
            slice_alignment,
            max_local_bytes: usize::try_from(local_bytes).unwrap_or(usize::MAX),
            max_group_threads: get(api, device, CL_DEVICE_MAX_WORK_GROUP_SIZE)?,
            max_group: [0, 1, 2].map(|axis| sizes.get(axis).copied().unwrap_or(1)),
            // OpenCL states no limit, but drivers count groups in 32 bits.
            max_groups: [u32::MAX as usize; 3],
            extensions,
        };
        // SAFETY: the loader returned this platform.
        let build: String =
            unsafe { info!(api, clGetPlatformInfo(platform, CL_PLATFORM_VERSION)) }?;
        let is_nvidias = platform_name.contains("NVIDIA");
        let traits = Traits {
            // PoCL names its LLVM only in the platform's version.
            compiler: format!("{:?}", (build, &version, &info.extensions, variables())).into(),
            api,
            device: info.raw,
            sub_buffer_alignment: slice_alignment,
            splits_options_at_quotes: platform_name.contains("rusticl"),
            has_slow_markers: is_nvidias,
            prefers_blocking_copies: is_nvidias,
            has_32_bit_rows: is_nvidias,
            max_allocation: info.max_allocation,
            max_group_threads: info.max_group_threads,
            name: info.name.as_str().into(),
            driver_version: info.driver_version.as_str().into(),
        };
        Ok(Self { info, platform: platform as usize, traits })
    }
}

/// A type is a set of bits, and a GPU may be the default device too. Oclgrind, which simulates a
/// device on the CPU, sets them all.
fn kind(device_type: u64) -> DeviceKind {
    if device_type & CL_DEVICE_TYPE_CPU != 0 {
        DeviceKind::Cpu
    } else if device_type & CL_DEVICE_TYPE_GPU != 0 {
        DeviceKind::Gpu
    } else {
        DeviceKind::Accelerator
    }
}

/// Two drivers crash on sub-buffers that are used as the specification allows:
///
/// - NVIDIA's can follow a null pointer when one is released, even if its parent is idle and no
///   other thread is in the driver.
/// - Since version 6, PoCL walks a buffer's list of them without a lock at each command on that
///   buffer. Even two threads that only read the buffer can crash it.
fn has_sound_sub_buffers(platform_name: &str, driver_version: &str) -> bool {
    if platform_name.contains("Portable Computing Language") {
        let major = driver_version.split('.').next().and_then(|major| major.parse::<u32>().ok());
        return major.is_some_and(|major| major < 6);
    }
    !platform_name.contains("NVIDIA")
}

impl Adapter for Device {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn ask(&self, query: u32) -> Result<Vec<u8>> {
        let api = self.traits.api;
        // SAFETY: the loader returned both objects, and the driver is told the room it has.
        unsafe {
            if (CL_PLATFORM_PROFILE..CL_DEVICE_TYPE).contains(&query) {
                info!(api, clGetPlatformInfo(self.platform as Object, query))
            } else {
                info!(api, clGetDeviceInfo(self.traits.device as Object, query))
            }
        }
    }

    fn open(&self) -> Result<Box<dyn Driver>> {
        let properties = [CL_CONTEXT_PLATFORM, self.platform.cast_signed(), 0];
        let (api, device) = (self.traits.api, self.traits.device as Object);
        // SAFETY: the properties end in 0, and one device is passed.
        let context = preserving_handlers(|| unsafe {
            create!(api, clCreateContext(properties.as_ptr(), 1, &device, None, ptr::null_mut()))
        })?;
        Ok(Box::new(OpenClDriver::new(self.traits.clone(), context)))
    }

    unsafe fn borrow(&self, context: usize) -> Result<Box<dyn Driver>> {
        let api = self.traits.api;
        // SAFETY: the caller vouches for the context.
        let devices: Vec<usize> =
            unsafe { info!(api, clGetContextInfo(context as Object, CL_CONTEXT_DEVICES)) }?;
        if !devices.contains(&self.traits.device) {
            return Err(DriverError::invalid("the context belongs to another device"));
        }
        Ok(Box::new(OpenClDriver::new(self.traits.clone(), context)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_gpu_is_a_gpu_and_a_simulator_is_none() {
        assert_eq!(kind(CL_DEVICE_TYPE_GPU), DeviceKind::Gpu);
        assert_eq!(kind(CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_DEFAULT), DeviceKind::Gpu);
        assert_eq!(kind(CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_DEFAULT), DeviceKind::Cpu);
        assert_eq!(kind(CL_DEVICE_TYPE_ACCELERATOR), DeviceKind::Accelerator);
        assert_eq!(kind(0xf), DeviceKind::Cpu);
    }
}
