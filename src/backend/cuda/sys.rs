//! The functions of libcuda that the backend calls, and what their results mean.
//!
//! They are looked up at run time, so a build needs no toolkit. Results and enumerations are plain
//! integers, since a newer driver may return values that no header of today has.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;

use libloading::Library;
use once_cell::sync::OnceCell;

use super::library::{open, symbol};
use crate::backend::{At, Class, DriverError, IpcKey, RawQueue, Result};

pub(super) type CUdevice = c_int;
pub(super) type CUdeviceptr = u64;
pub(super) type CUarray = *mut c_void;
pub(super) type CUcontext = *mut c_void;
pub(super) type CUstream = *mut c_void;
pub(super) type CUevent = *mut c_void;
pub(super) type CUgraph = *mut c_void;
pub(super) type CUgraphExec = *mut c_void;
pub(super) type CUgraphNode = *mut c_void;
pub(super) type CUmemoryPool = *mut c_void;
pub(super) type CUmodule = *mut c_void;
pub(super) type CUfunction = *mut c_void;

/// Calls a function of [`Required`], or of the table that is given, and checks its result.
macro_rules! cu {
    ($function:ident($($argument:expr),* $(,)?)) => {
        match $crate::backend::cuda::sys::required() {
            Ok(table) => $crate::backend::cuda::sys::cu!(table, $function($($argument),*)),
            Err(error) => Err(error),
        }
    };
    ($table:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $crate::backend::cuda::sys::check(stringify!($function), ($table.$function)($($argument),*))
    };
}
pub(super) use cu;

/// Declares a struct of functions that each return a `CUresult`.
macro_rules! table {
    ($(#[$doc:meta])* $table:ident { $($function:ident($($parameter:ty),*);)* }) => {
        $(#[$doc])*
        #[allow(non_snake_case, reason = "these are the driver's names")]
        pub(super) struct $table {
            $(pub(super) $function: unsafe extern "system" fn($($parameter),*) -> c_int,)*
        }

        impl $table {
            /// Fails with the name of the first function that is missing.
            fn find(library: &'static Library) -> Result<Self, String> {
                // SAFETY: the signatures are those of cuda.h.
                unsafe { Ok(Self { $($function: symbol(library, stringify!($function))?,)* }) }
            }
        }
    };
}

table! {
    /// What every driver for CUDA 12.0 or later has.
    Required {
        cuInit(c_uint);
        cuDriverGetVersion(*mut c_int);
        cuGetErrorName(c_int, *mut *const c_char);

        cuDeviceCanAccessPeer(*mut c_int, CUdevice, CUdevice);
        cuDeviceGet(*mut CUdevice, c_int);
        cuDeviceGetAttribute(*mut c_int, c_int, CUdevice);
        cuDeviceGetCount(*mut c_int);
        cuDeviceGetMemPool(*mut CUmemoryPool, CUdevice);
        cuDeviceGetName(*mut c_char, c_int, CUdevice);
        cuDeviceGetPCIBusId(*mut c_char, c_int, CUdevice);
        cuDeviceGetUuid_v2(*mut [u8; 16], CUdevice);
        cuDeviceTotalMem_v2(*mut usize, CUdevice);
        cuDevicePrimaryCtxRelease_v2(CUdevice);
        cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);

        cuCtxEnablePeerAccess(CUcontext, c_uint);
        cuCtxGetCacheConfig(*mut c_int);
        cuCtxGetCurrent(*mut CUcontext);
        cuCtxGetDevice(*mut CUdevice);
        cuCtxGetId(CUcontext, *mut u64);
        cuCtxGetLimit(*mut usize, c_int);
        cuCtxPopCurrent_v2(*mut CUcontext);
        cuCtxPushCurrent_v2(CUcontext);
        cuCtxSetCacheConfig(c_int);
        cuCtxSetCurrent(CUcontext);
        cuCtxSetLimit(c_int, usize);
        cuThreadExchangeStreamCaptureMode(*mut c_int);

        cuStreamCreate(*mut CUstream, c_uint);
        cuStreamCreateWithPriority(*mut CUstream, c_uint, c_int);
        cuStreamDestroy_v2(CUstream);
        cuStreamGetCtx(CUstream, *mut CUcontext);
        cuStreamIsCapturing(CUstream, *mut c_int);
        cuStreamSynchronize(CUstream);
        cuStreamWaitEvent(CUstream, CUevent, c_uint);

        cuEventCreate(*mut CUevent, c_uint);
        cuEventDestroy_v2(CUevent);
        cuEventElapsedTime(*mut f32, CUevent, CUevent);
        cuEventQuery(CUevent);
        cuEventRecord(CUevent, CUstream);
        cuEventSynchronize(CUevent);

        cuMemAlloc_v2(*mut CUdeviceptr, usize);
        cuMemAllocAsync(*mut CUdeviceptr, usize, CUstream);
        cuMemAllocManaged(*mut CUdeviceptr, usize, c_uint);
        cuMemFree_v2(CUdeviceptr);
        cuMemFreeAsync(CUdeviceptr, CUstream);
        cuMemFreeHost(*mut c_void);
        cuMemGetInfo_v2(*mut usize, *mut usize);
        cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
        cuMemPoolSetAccess(CUmemoryPool, *const [c_int; 3], usize);
        cuMemcpy3DAsync_v2(*const c_void, CUstream);
        cuMemcpyDtoDAsync_v2(CUdeviceptr, CUdeviceptr, usize, CUstream);
        cuMemcpyDtoHAsync_v2(*mut c_void, CUdeviceptr, usize, CUstream);
        cuMemcpyHtoDAsync_v2(CUdeviceptr, *const c_void, usize, CUstream);
        cuMemcpyPeerAsync(CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, usize, CUstream);
        cuMemsetD8Async(CUdeviceptr, u8, usize, CUstream);
        cuMemsetD16Async(CUdeviceptr, u16, usize, CUstream);
        cuMemsetD32Async(CUdeviceptr, u32, usize, CUstream);

        cuIpcCloseMemHandle(CUdeviceptr);
        cuIpcGetMemHandle(*mut IpcKey, CUdeviceptr);
        cuIpcOpenMemHandle_v2(*mut CUdeviceptr, IpcKey, c_uint);

        cuArray3DCreate_v2(*mut CUarray, *const c_void);
        cuArrayDestroy(CUarray);
        cuSurfObjectCreate(*mut u64, *const c_void);
        cuSurfObjectDestroy(u64);
        cuTexObjectCreate(*mut u64, *const c_void, *const c_void, *const c_void);
        cuTexObjectDestroy(u64);

        cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
        cuModuleGetGlobal_v2(*mut CUdeviceptr, *mut usize, CUmodule, *const c_char);
        cuModuleLoadDataEx(*mut CUmodule, *const c_void, c_uint, *mut c_int, *mut *mut c_void);
        cuModuleUnload(CUmodule);
        cuFuncGetAttribute(*mut c_int, c_int, CUfunction);
        cuFuncSetAttribute(CUfunction, c_int, c_int);
        cuLaunchKernel(
            CUfunction, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, CUstream,
            *mut *mut c_void, *mut *mut c_void
        );
        cuLaunchKernelEx(*const c_void, CUfunction, *mut *mut c_void, *mut *mut c_void);
        cuOccupancyMaxActiveBlocksPerMultiprocessor(*mut c_int, CUfunction, c_int, usize);

        cuGraphAddKernelNode_v2(*mut CUgraphNode, CUgraph, *const CUgraphNode, usize, *const c_void);
        cuGraphAddMemcpyNode(
            *mut CUgraphNode, CUgraph, *const CUgraphNode, usize, *const c_void, CUcontext
        );
        cuGraphAddMemsetNode(
            *mut CUgraphNode, CUgraph, *const CUgraphNode, usize, *const c_void, CUcontext
        );
        cuGraphCreate(*mut CUgraph, c_uint);
        cuGraphDestroy(CUgraph);
        cuGraphExecDestroy(CUgraphExec);
        cuGraphInstantiateWithFlags(*mut CUgraphExec, CUgraph, u64);
        cuGraphKernelNodeSetAttribute(CUgraphNode, c_int, *const c_void);
        cuGraphLaunch(CUgraphExec, CUstream);
    }
}

table! {
    /// What a driver can tell of a module's kernels since CUDA 12.4.
    Reflection {
        cuFuncGetName(*mut *const c_char, CUfunction);
        cuFuncGetParamInfo(CUfunction, usize, *mut usize, *mut usize);
        cuModuleEnumerateFunctions(*mut CUfunction, c_uint, CUmodule);
        cuModuleGetFunctionCount(*mut c_uint, CUmodule);
    }
}

/// The order is that of other bindings, so that one process does not load two drivers.
const LIBRARIES: &[&str] =
    if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so", "libcuda.so.1"] };

static LOADED: OnceCell<(Required, Option<Reflection>)> = OnceCell::new();

/// Loads the driver, unless it is loaded.
pub(super) fn load() -> Result<(), String> {
    LOADED.get_or_try_init(|| {
        let library = open(LIBRARIES)
            .map_err(|error| format!("no driver was found ({error}); install NVIDIA's driver"))?;
        let required = Required::find(library).map_err(|name| {
            format!(
                "the driver lacks {name}, so it is too old or damaged; install one for CUDA 12.0 \
                 or later (version 525 and up)"
            )
        })?;
        Ok::<_, String>((required, Reflection::find(library).ok()))
    })?;
    Ok(())
}

#[inline(always)]
pub(super) fn required() -> Result<&'static Required> {
    match LOADED.get() {
        Some((required, _)) => Ok(required),
        None => Err(DriverError::unsupported("the driver is not loaded")),
    }
}

pub(super) fn reflection() -> Option<&'static Reflection> {
    LOADED.get()?.1.as_ref()
}

/// Values of cuda.h's enumerations, under its names less the `CU_`.
pub(super) mod value {
    pub const ARRAY3D_SURFACE_LDST: u32 = 2;
    pub const DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: i32 = 1;
    pub const DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X: i32 = 2;
    pub const DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: i32 = 3;
    pub const DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: i32 = 4;
    pub const DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: i32 = 5;
    pub const DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y: i32 = 6;
    pub const DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: i32 = 7;
    pub const DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: i32 = 8;
    pub const DEVICE_ATTRIBUTE_WARP_SIZE: i32 = 10;
    pub const DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: i32 = 16;
    pub const DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: i32 = 75;
    pub const DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: i32 = 76;
    pub const DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS: i32 = 89;
    pub const DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH: i32 = 95;
    pub const DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: i32 = 97;
    pub const DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: i32 = 115;
    pub const DEVICE_ATTRIBUTE_CLUSTER_LAUNCH: i32 = 120;
    pub const DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED: i32 = 125;
    pub const EVENT_DISABLE_TIMING: u32 = 2;
    pub const FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: i32 = 0;
    pub const FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: i32 = 1;
    pub const FUNC_ATTRIBUTE_CONST_SIZE_BYTES: i32 = 2;
    pub const FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: i32 = 3;
    pub const FUNC_ATTRIBUTE_NUM_REGS: i32 = 4;
    pub const FUNC_ATTRIBUTE_PTX_VERSION: i32 = 5;
    pub const FUNC_ATTRIBUTE_BINARY_VERSION: i32 = 6;
    pub const FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: i32 = 8;
    pub const IPC_MEM_LAZY_ENABLE_PEER_ACCESS: u32 = 1;
    pub const JIT_INFO_LOG_BUFFER: i32 = 3;
    pub const JIT_INFO_LOG_BUFFER_SIZE_BYTES: i32 = 4;
    pub const JIT_ERROR_LOG_BUFFER: i32 = 5;
    pub const JIT_ERROR_LOG_BUFFER_SIZE_BYTES: i32 = 6;
    pub const LAUNCH_ATTRIBUTE_COOPERATIVE: i32 = 2;
    pub const LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION: i32 = 4;
    pub const LIMIT_STACK_SIZE: i32 = 0;
    pub const LIMIT_PRINTF_FIFO_SIZE: i32 = 1;
    pub const LIMIT_MALLOC_HEAP_SIZE: i32 = 2;
    pub const LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT: i32 = 4;
    pub const MEM_ATTACH_GLOBAL: u32 = 1;
    pub const MEM_ACCESS_FLAGS_PROT_READWRITE: i32 = 3;
    pub const MEM_LOCATION_TYPE_DEVICE: i32 = 1;
    pub const MEMORYTYPE_HOST: u32 = 1;
    pub const MEMORYTYPE_DEVICE: u32 = 2;
    pub const MEMORYTYPE_ARRAY: u32 = 3;
    pub const RESOURCE_TYPE_ARRAY: u32 = 0;
    pub const STREAM_CAPTURE_MODE_RELAXED: i32 = 2;
    pub const STREAM_CAPTURE_STATUS_NONE: i32 = 0;
    pub const STREAM_NON_BLOCKING: u32 = 1;
    pub const TRSF_READ_AS_INTEGER: u32 = 1;
    pub const TRSF_NORMALIZED_COORDINATES: u32 = 2;
}

/// Results, under cuda.h's names less the `CUDA_ERROR_`.
pub(super) mod code {
    pub const INVALID_VALUE: i32 = 1;
    pub const OUT_OF_MEMORY: i32 = 2;
    pub const STUB_LIBRARY: i32 = 34;
    pub const NO_DEVICE: i32 = 100;
    pub const INVALID_IMAGE: i32 = 200;
    pub const INVALID_CONTEXT: i32 = 201;
    pub const NO_BINARY_FOR_GPU: i32 = 209;
    pub const INVALID_PTX: i32 = 218;
    pub const UNSUPPORTED_PTX_VERSION: i32 = 222;
    pub const INVALID_SOURCE: i32 = 300;
    pub const NOT_FOUND: i32 = 500;
    pub const NOT_READY: i32 = 600;
    pub const CONTEXT_IS_DESTROYED: i32 = 709;
    pub const COOPERATIVE_LAUNCH_TOO_LARGE: i32 = 720;
    pub const STREAM_CAPTURE_IMPLICIT: i32 = 906;
    pub const INVALID_CLUSTER_SIZE: i32 = 912;
}

pub(super) fn stream(queue: &RawQueue) -> CUstream {
    queue.0 as CUstream
}

pub(super) fn address(at: At) -> CUdeviceptr {
    (at.memory.0 + at.offset) as CUdeviceptr
}

/// A struct of cuda.h, as the table takes it.
pub(super) fn erase<T>(params: &T) -> *const c_void {
    ptr::from_ref(params).cast()
}

#[inline]
pub(super) fn check(call: &'static str, code: c_int) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(error(call, code)) }
}

#[cold]
pub(crate) fn error(call: &'static str, code: i32) -> DriverError {
    let class = match code {
        code::OUT_OF_MEMORY => Class::OutOfMemory,
        // Uncorrectable errors of the memory or of NVLink while work ran.
        214 | 220 => Class::Fault,
        // The errors that cuda.h 13.5 describes as leaving the context or the process unusable.
        226 | 700 | 702 | 710 | 714..=719 | 721 | 810 | 911 => Class::Fault,
        code::CONTEXT_IS_DESTROYED => Class::Lost,
        _ => Class::Other,
    };
    let name = match name_of(code) {
        Some(name) => name,
        None if code == code::STUB_LIBRARY => "CUDA_ERROR_STUB_LIBRARY",
        None => "an unknown error",
    };
    DriverError { call, code, name, class }
}

fn name_of(code: i32) -> Option<&'static str> {
    let mut name = ptr::null();
    // SAFETY: the pointer is valid to write.
    let result = unsafe { (required().ok()?.cuGetErrorName)(code, &mut name) };
    if result != 0 || name.is_null() {
        return None;
    }
    // SAFETY: the driver has pointed `name` at a static string.
    unsafe { CStr::from_ptr(name) }.to_str().ok()
}
