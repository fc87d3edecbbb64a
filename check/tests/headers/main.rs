//! Holds the models against the APIs' real headers.
//!
//! OpenCL's are the system's. `scripts/cuda-headers` installs CUDA's and `scripts/level-zero` Level
//! Zero's, and NVRTC's is in the toolkit at `CUDA_PATH`. The tests of those are ignored without them.
//! With `LASTCALL_TEST_REWRITE` set, the lists of widths are written anew.

mod declarations;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use lastcall_check::MOST_WORDS;
use lastcall_check::api::cuda::HEADER_VERSION;
use lastcall_check::api::{Api, Arg, Effect, Kind, Name, Signature};
use testkit::Trial;

use self::declarations::Declaration;

const CUDA_SOURCE: &str = "
#define __CUDA_API_VERSION_INTERNAL
typedef unsigned GLuint, GLenum, VdpDevice, VdpVideoSurface, VdpOutputSurface;
typedef int EGLint;
typedef void VdpGetProcAddress, *EGLImageKHR, *EGLStreamKHR, *EGLSyncKHR;
#include <cuda.h>
#include <cudaGL.h>
#include <cudaEGL.h>
#include <cudaVDPAU.h>
// These are in cudaProfiler.h, which NVIDIA ships apart.
extern CUresult cuProfilerStart(void), cuProfilerStop(void);
";

const OPENCL_SOURCE: &str = "
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <CL/cl_ext.h>
#include <CL/cl_gl.h>
#include <CL/cl_egl.h>
";

/// Debian's header is of version 1.4. These are the later functions that start a driver, or make,
/// add to or wait for something that is followed.
const LEVEL_ZERO_SOURCE: &str = "
#include <level_zero/ze_api.h>
#define LIST ze_command_list_handle_t
#define EVENTS ze_event_handle_t, uint32_t, ze_event_handle_t *
typedef struct { uint32_t x, y, z; } ze_group_size_t;
extern ze_result_t zeInitDrivers(uint32_t *, ze_driver_handle_t *, void *),
    zeDeviceSynchronize(ze_device_handle_t),
    zeCommandListHostSynchronize(LIST, uint64_t),
    zeCommandListCreateCloneExp(LIST, LIST *),
    zeCommandListImmediateAppendCommandListsExp(LIST, uint32_t, LIST *, EVENTS),
    zeCommandListImmediateAppendCommandListsWithParameters(LIST, uint32_t, LIST *, void *, EVENTS),
    zeCommandListAppendHostFunction(LIST, void *, void *, void *, EVENTS),
    zeCommandListAppendLaunchKernelWithArguments(LIST, ze_kernel_handle_t, ze_group_count_t, ze_group_size_t, void **, void *, EVENTS),
    zeCommandListAppendLaunchKernelWithParameters(LIST, ze_kernel_handle_t, ze_group_count_t *, void *, EVENTS),
    zeCommandListAppendMemoryCopyWithParameters(LIST, void *, void *, size_t, void *, EVENTS),
    zeCommandListAppendMemoryFillWithParameters(LIST, void *, void *, size_t, size_t, void *, EVENTS),
    zeEventCounterBasedCreate(ze_context_handle_t, ze_device_handle_t, void *, ze_event_handle_t *),
    zeImageViewCreateExt(ze_context_handle_t, ze_device_handle_t, ze_image_desc_t *, ze_image_handle_t, ze_image_handle_t *);
";

/// Words in the name of a call that ends something.
const ENDING_WORDS: &[&str] = &[
    "Destroy",
    "Free",
    "Release",
    "Unload",
    "Close",
    "Detach",
    "Unregister",
    "Unmap",
    "Unbind",
    "Disconnect",
    "Reset",
    "Trim",
    "Terminate",
];

/// Calls with such a word that must reach the driver however late they come.
const NO_RELEASES: &[&str] = &[
    // These end nothing.
    "cuCtxResetPersistingL2Cache",
    "cuGraphAddMemFreeNode",
    "cuGraphMemFreeNodeGetParams",
    "clSetProgramReleaseCallback",
    "zeCommandListAppendEventReset",
    "zeCommandListClose",
    "zeCommandListReset",
    "zeEventHostReset",
    "zeFenceReset",
    // These change a graph that may yet be launched, or stop callbacks or work.
    "cuGraphDestroyNode",
    "cuDeviceUnregisterAsyncNotification",
    "cuLogsUnregisterCallback",
    "clTerminateContextKHR",
];

/// Calls that write a handle or an address of something that exists, or that read a list of them.
const NO_MAKERS: &[&str] = &[
    "cuStreamGetCtx",
    "cuModuleGetGlobal",
    "cuLibraryGetGlobal",
    "cuLibraryGetManaged",
    "cuMemGetAddressRange",
    "cuMemHostGetDevicePointer",
    "cuGraphEventRecordNodeGetEvent",
    "cuGraphEventWaitNodeGetEvent",
    "cuGraphMemFreeNodeGetParams",
    "cuTexRefGetAddress",
    "cuTexRefGetArray",
    "cuSurfRefGetArray",
    "cuMemcpyBatchAsync",
    "cuMemPrefetchBatchAsync",
    "cuMemDiscardBatchAsync",
    "cuMemDiscardAndPrefetchBatchAsync",
    "cuEGLStreamConsumerAcquireFrame",
    "cuEGLStreamConsumerReleaseFrame",
    "cuEGLStreamProducerPresentFrame",
    "cuEGLStreamProducerReturnFrame",
    "zeCommandListAppendLaunchMultipleKernelsIndirect",
    "zeCommandListAppendMemoryRangesBarrier",
    "zeCommandListAppendLaunchKernelWithArguments",
    "zeCommandListImmediateAppendCommandListsExp",
    "zeCommandListImmediateAppendCommandListsWithParameters",
    "zeCommandQueueExecuteCommandLists",
    "zeDriverGetExtensionFunctionAddress",
    "zeMemGetAddressRange",
    "zeModuleDynamicLink",
    "zeModuleGetFunctionPointer",
    "zeModuleInspectLinkageExt",
];

type Functions = BTreeMap<String, Declaration>;

static CUDA: LazyLock<Functions> = LazyLock::new(|| {
    let source = format!("{CUDA_SOURCE}_Static_assert(CUDA_VERSION == {HEADER_VERSION}, \"\");");
    let mut all = declarations::read(&source, &headers(Api::Cuda), "cu");
    all.retain(|name, _| !name.ends_with("_ptsz") && !name.ends_with("_ptds"));
    all
});

/// The calls that record a command buffer are provisional, and have changed their arguments.
static OPENCL: LazyLock<Functions> = LazyLock::new(|| {
    let mut all = declarations::read(OPENCL_SOURCE, &headers(Api::OpenCl), "cl");
    let left_out = ["clCommand", "clUpdateMutableCommands", "clLogMessages", "clIcd"];
    all.retain(|name, _| !left_out.iter().any(|prefix| name.starts_with(prefix)));
    all
});

static LEVEL_ZERO: LazyLock<Functions> =
    LazyLock::new(|| declarations::read(LEVEL_ZERO_SOURCE, &headers(Api::LevelZero), "ze"));

static NVRTC: LazyLock<Functions> =
    LazyLock::new(|| declarations::read("#include <nvrtc.h>", &headers(Api::Nvrtc), "nvrtc"));

fn headers(api: Api) -> PathBuf {
    let home = || Path::new(&env::var_os("HOME").unwrap_or_default()).join(".cache");
    let cache = env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    match api {
        Api::Cuda => cache.join(format!("lastcall/cuda-headers-{HEADER_VERSION}/include")),
        Api::OpenCl => ".".into(),
        Api::LevelZero => cache.join("lastcall/level-zero/usr/include"),
        Api::Nvrtc => {
            Path::new(&env::var_os("CUDA_PATH").unwrap_or("/usr/local/cuda".into())).join("include")
        }
    }
}

fn declared(api: Api) -> &'static Functions {
    match api {
        Api::Cuda => &CUDA,
        Api::OpenCl => &OPENCL,
        Api::LevelZero => &LEVEL_ZERO,
        Api::Nvrtc => &NVRTC,
    }
}

/// Each listed function that the headers have, with its name's base and what the model says of it.
fn described(api: Api) -> impl Iterator<Item = (&'static str, &'static Declaration, Signature)> {
    api.model().widths().rows().iter().filter_map(move |&(name, _)| {
        let base = name.split('_').next().unwrap();
        Some((base, declared(api).get(name)?, api.model().describe(Name::exported(name))))
    })
}

/// Whether a parameter of this type is a handle of this kind.
fn is_handle(kind: Kind, type_name: &str) -> bool {
    let expected = match kind {
        Kind::ClContext => "cl_context",
        Kind::ClQueue => "cl_command_queue",
        Kind::ClProgram => "cl_program",
        Kind::ClKernel => "cl_kernel",
        Kind::ClMemory => "cl_mem",
        Kind::ClSampler => "cl_sampler",
        Kind::ClEvent => "cl_event",
        Kind::CuContext => "CUcontext",
        Kind::CuStream => "CUstream",
        Kind::CuModule => "CUmodule",
        Kind::CuLibrary => "CUlibrary",
        Kind::CuFunction => "CUfunction",
        Kind::CuKernel => "CUkernel",
        Kind::CuMemory | Kind::CuAddressRange | Kind::CuIpcMemory => "CUdeviceptr",
        Kind::CuGraph => "CUgraph",
        Kind::CuGraphExec => "CUgraphExec",
        Kind::CuPhysicalMemory => "CUmemGenericAllocationHandle",
        Kind::CuTexture => "CUtexObject",
        Kind::CuSurface => "CUsurfObject",
        Kind::CuHostMemory | Kind::ClSharedMemory | Kind::ZeMemory => "void *",
        Kind::CuArray => "CUarray",
        Kind::CuEvent => "CUevent",
        Kind::ZeContext => "ze_context_handle_t",
        Kind::ZeQueue => "ze_command_queue_handle_t",
        Kind::ZeList => "ze_command_list_handle_t",
        Kind::ZeModule => "ze_module_handle_t",
        Kind::ZeKernel => "ze_kernel_handle_t",
        Kind::ZeImage => "ze_image_handle_t",
        Kind::ZeSampler => "ze_sampler_handle_t",
        Kind::ZeEventPool => "ze_event_pool_handle_t",
        Kind::ZeFence => "ze_fence_handle_t",
        Kind::ZeEvent => "ze_event_handle_t",
        Kind::ZePhysicalMemory => "ze_physical_mem_handle_t",
    };
    type_name.trim_end_matches("_v1") == expected
}

fn points_to_handle(kind: Kind, type_name: &str) -> bool {
    type_name.strip_suffix('*').is_some_and(|pointee| is_handle(kind, pointee.trim_end()))
}

fn widths_are_those_of_the_headers(api: Api) -> Vec<String> {
    let all = declared(api).iter();
    if env::var_os("LASTCALL_TEST_REWRITE").is_some() {
        let folder = api.model().name().to_lowercase().replace(' ', "_");
        let text: String =
            all.map(|(name, it)| format!("{name} {}\n", it.listed_widths())).collect();
        fs::write(
            format!("{}/src/probe/api/{folder}/widths.txt", env!("CARGO_MANIFEST_DIR")),
            text,
        )
        .unwrap();
        return Vec::new();
    }
    let listed = api.model().widths().rows();
    assert!(listed.is_sorted() && declared(api).len() > 20);
    let listed: BTreeMap<_, _> = listed.iter().copied().collect();
    // The system's headers may have newer extensions, whose names end in capitals.
    let may_be_missing =
        |name: &str| api == Api::OpenCl && name.ends_with(['R', 'T', 'L', 'M', 'G']);
    let is_wrong = |name: &str, width| match listed.get(name) {
        Some(&listed) => listed != width || width > MOST_WORDS,
        None => !may_be_missing(name),
    };
    all.filter(|(name, it)| is_wrong(name, it.width()))
        .map(|(name, it)| format!("{name} takes {} words", it.width()))
        .collect()
}

fn roles_fit_the_parameters(api: Api) -> Vec<String> {
    let mut problems = Vec::new();
    for (name, declaration, signature) in described(api) {
        for (index, &role) in signature.args.iter().enumerate() {
            let type_name = declaration.parameters.get(index).map_or("nothing", String::as_str);
            let fits = match role {
                Arg::Other => type_name != "nothing",
                Arg::Handle(kind) | Arg::Work(kind) => is_handle(kind, type_name),
                Arg::Handles(kind) => {
                    points_to_handle(kind, type_name)
                        && ["cl_uint", "uint32_t"].contains(&&*declaration.parameters[index - 1])
                }
                Arg::Address if api == Api::LevelZero => is_handle(Kind::ZeMemory, type_name),
                Arg::Address => is_handle(Kind::CuMemory, type_name),
                Arg::Out => match signature.effect {
                    Effect::Create(kind) => points_to_handle(kind, type_name),
                    _ => Kind::ALL.iter().any(|&kind| points_to_handle(kind, type_name)),
                },
                Arg::EventOut => type_name == "cl_event *",
                Arg::Status => type_name == "cl_int *",
                Arg::Name => type_name == "char *",
                Arg::Bytes => type_name == "size_t",
                Arg::Blocking => type_name == "cl_bool",
                Arg::Callback | Arg::Notify => {
                    let is_function = type_name.contains("(*)")
                        || ["CUhostFn", "CUstreamCallback"].contains(&type_name);
                    is_function && declaration.parameters[index + 1] == "void *"
                }
            };
            if !fits {
                problems.push(format!("{name}: argument {index} is {type_name}, not {role:?}"));
            }
        }
        let returns_status = ["CUresult", "cl_int", "ze_result_t", "nvrtcResult", "void"]
            .contains(&declaration.result.as_str());
        if signature.returns_pointer == returns_status {
            problems.push(format!("{name} returns {}", declaration.result));
        }
    }
    problems
}

/// A handle that ends unseen would be used by the drain, and a late release would fail.
fn every_call_that_ends_something_is_a_release(api: Api) -> Vec<String> {
    let mut problems = Vec::new();
    for (name, declaration, signature) in described(api) {
        let ends = ENDING_WORDS.iter().any(|word| name.contains(word))
            && !name.starts_with("clEnqueue")
            && !NO_RELEASES.contains(&name);
        let first = declaration.parameters.first().map_or("", String::as_str);
        // The drain calls the driver with handles of these kinds.
        let drained = [Kind::CuContext, Kind::CuStream, Kind::ClQueue, Kind::ZeQueue, Kind::ZeList];
        let is_right = match drained.into_iter().find(|&kind| is_handle(kind, first)) {
            Some(kind) => signature.effect == Effect::Release(kind),
            None => signature.effect.is_release(),
        };
        if ends && !is_right {
            problems.push(format!("{name} is described as {:?}", signature.effect));
        }
    }
    problems
}

/// An object that is made unseen at a dead one's address would be taken for that one.
fn every_call_that_makes_an_object_says_so(api: Api) -> Vec<String> {
    let mut problems = Vec::new();
    for (name, declaration, signature) in described(api) {
        for &kind in Kind::ALL.iter().filter(|&&kind| {
            kind.api() == api && kind != Kind::CuHostMemory && !kind.is_only_counted()
        }) {
            let last = declaration.parameters.last().map_or("", String::as_str);
            let makes = match api {
                Api::Cuda | Api::LevelZero | Api::Nvrtc => {
                    declaration.parameters.iter().any(|it| points_to_handle(kind, it))
                }
                Api::OpenCl => {
                    is_handle(kind, &declaration.result)
                        || name.starts_with("clEnqueue")
                            && kind == Kind::ClEvent
                            && last == "cl_event *"
                }
            };
            let says_so = match signature.effect {
                _ if kind == Kind::ClEvent && signature.args.contains(&Arg::EventOut) => true,
                Effect::Create(Kind::CuAddressRange | Kind::CuIpcMemory) => kind == Kind::CuMemory,
                Effect::Create(made) => made == kind,
                Effect::CreateUntracked(kinds) => kinds.contains(&kind),
                Effect::CuRetainPrimary | Effect::CuBind | Effect::ClCloneKernel => true,
                _ => NO_MAKERS.contains(&name) || name == "clEnqueueWaitForEvents",
            };
            if makes && !says_so {
                problems.push(format!("{name} makes a {}", kind.text()));
            }
        }
    }
    problems
}

fn main() {
    macro_rules! named {
        ($($test:ident),*) => { [$((stringify!($test), $test as fn(Api) -> Vec<String>)),*] };
    }
    let tests = named![
        widths_are_those_of_the_headers,
        roles_fit_the_parameters,
        every_call_that_ends_something_is_a_release,
        every_call_that_makes_an_object_says_so
    ];
    let mut trials = Vec::new();
    for api in Api::ALL {
        for (name, test) in tests {
            let trial = Trial::test(format!("{api:?}::{name}"), move || {
                let problems = test(api);
                if problems.is_empty() { Ok(()) } else { Err(problems.join("\n").into()) }
            });
            trials.push(trial.with_ignored_flag(!headers(api).exists()));
        }
    }
    testkit::run_trials(trials)
}
