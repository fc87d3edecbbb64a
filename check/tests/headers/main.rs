//! Holds the models against the APIs' real headers.
//!
//! OpenCL's are the system's. `scripts/test` installs CUDA's and `scripts/test install level-zero` Level
//! Zero's, and NVRTC's is in the toolkit at `CUDA_PATH`. The tests of those are ignored without them.
//! With `LASTCALL_TEST_REWRITE` set, the lists of widths are written anew.

mod declarations;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use lastcall_check::MOST_WORDS;
use lastcall_check::api::cuda::{HEADER_VERSION, kinds as cuda};
use lastcall_check::api::opencl::kinds as opencl;
use lastcall_check::api::{self, MODELS};
use lastcall_check::model::{Arg, Effect, Kind, Model, Name, Returns, Signature};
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

/// Calls with such a word that give nothing back.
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
    "clEnqueueWaitForEvents",
    "cuCtxGetCurrent",
    "cuCtxPopCurrent",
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

/// An API, and how to read its headers.
struct Api {
    model: &'static dyn Model,
    /// Its folder in `src/probe/api`.
    folder: &'static str,
    include: PathBuf,
    declared: LazyLock<Functions, Box<dyn FnOnce() -> Functions + Send>>,
}

impl Api {
    fn new(
        model: &'static dyn Model,
        folder: &'static str,
        include: PathBuf,
        (source, prefix): (String, &'static str),
        is_left_out: fn(&str) -> bool,
    ) -> Self {
        let headers = include.clone();
        let read = move || {
            let mut all = declarations::read(&source, &headers, prefix);
            all.retain(|name, _| !is_left_out(name));
            all
        };
        Self { model, folder, include, declared: LazyLock::new(Box::new(read)) }
    }

    fn all() -> [Self; 4] {
        let home = || Path::new(&env::var_os("HOME").unwrap_or_default()).join(".cache");
        let cache = env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("lastcall");
        let toolkit = PathBuf::from(env::var_os("CUDA_PATH").unwrap_or("/usr/local/cuda".into()));
        let cuda = format!("{CUDA_SOURCE}_Static_assert(CUDA_VERSION == {HEADER_VERSION}, \"\");");
        [
            Self::new(
                &api::cuda::Cuda,
                "cuda",
                cache.join(format!("cuda-headers-{HEADER_VERSION}/include")),
                (cuda, "cu"),
                |name| name.ends_with("_ptsz") || name.ends_with("_ptds"),
            ),
            // The calls that record a command buffer are provisional, and have changed their arguments.
            Self::new(
                &api::opencl::OpenCl,
                "opencl",
                ".".into(),
                (OPENCL_SOURCE.into(), "cl"),
                |name| {
                    let left_out =
                        ["clCommand", "clUpdateMutableCommands", "clLogMessages", "clIcd"];
                    left_out.iter().any(|prefix| name.starts_with(prefix))
                },
            ),
            Self::new(
                &api::level_zero::LevelZero,
                "level_zero",
                cache.join("level-zero/usr/include"),
                (LEVEL_ZERO_SOURCE.into(), "ze"),
                |_| false,
            ),
            Self::new(
                &api::nvrtc::Nvrtc,
                "nvrtc",
                toolkit.join("include"),
                ("#include <nvrtc.h>".into(), "nvrtc"),
                |_| false,
            ),
        ]
    }

    /// Each listed function that the headers have, with what the model says of it.
    fn described(&self) -> impl Iterator<Item = (&'static str, &Declaration, Signature)> {
        self.model.api().widths.rows().iter().filter_map(|&(name, _)| {
            let signature = self.model.describe(Name::exported(name));
            Some((signature.base_name, self.declared.get(name)?, signature))
        })
    }

    fn kinds(&self) -> BTreeSet<&'static Kind> {
        let made = |(_, _, signature): (_, _, Signature)| match signature.effect {
            Effect::Create(kind) => Some(kind),
            _ => None,
        };
        self.described().filter_map(made).collect()
    }
}

/// Whether a parameter of this type is a handle of this kind.
fn is_handle(kind: &Kind, type_name: &str) -> bool {
    type_name.trim_end_matches("_v1") == kind.c_type
}

fn points_to_handle(kind: &Kind, type_name: &str) -> bool {
    type_name.strip_suffix('*').is_some_and(|pointee| is_handle(kind, pointee.trim_end()))
}

fn widths_are_those_of_the_headers(api: &Api) -> Vec<String> {
    let all = api.declared.iter();
    if env::var_os("LASTCALL_TEST_REWRITE").is_some() {
        let folder = api.folder;
        let text: String =
            all.map(|(name, it)| format!("{name} {}\n", it.listed_widths())).collect();
        fs::write(
            format!("{}/src/probe/api/{folder}/widths.txt", env!("CARGO_MANIFEST_DIR")),
            text,
        )
        .unwrap();
        return Vec::new();
    }
    let listed = api.model.api().widths.rows();
    assert!(listed.is_sorted() && api.declared.len() > 20);
    let listed: BTreeMap<_, _> = listed.iter().copied().collect();
    // The system's headers may have newer extensions, whose names end in capitals.
    let may_be_missing =
        |name: &str| api.model.api() == &opencl::API && name.ends_with(['R', 'T', 'L', 'M', 'G']);
    let is_wrong = |name: &str, width| match listed.get(name) {
        Some(&listed) => listed != width || width > MOST_WORDS,
        None => !may_be_missing(name),
    };
    all.filter(|(name, it)| is_wrong(name, it.width()))
        .map(|(name, it)| format!("{name} takes {} words", it.width()))
        .collect()
}

fn roles_fit_the_parameters(api: &Api) -> Vec<String> {
    let mut problems = Vec::new();
    for (name, declaration, signature) in api.described() {
        for (index, &(parameter, role)) in signature.parameters.iter().enumerate() {
            let type_name = declaration.parameters.get(index).map_or("nothing", String::as_str);
            let fits = match role {
                Arg::Other => type_name != "nothing",
                Arg::Handle(kind) | Arg::Work(kind) | Arg::Address(kind) => {
                    is_handle(kind, type_name)
                }
                Arg::Handles(kind) => {
                    points_to_handle(kind, type_name)
                        && ["cl_uint", "uint32_t"].contains(&&*declaration.parameters[index - 1])
                }
                Arg::Out => {
                    matches!(signature.effect, Effect::Create(kind) if points_to_handle(kind, type_name))
                }
                Arg::EventOut(kind) => points_to_handle(kind, type_name),
                Arg::Status => type_name == "cl_int *",
                Arg::Symbol => type_name == "char *",
                Arg::Bytes => type_name == "size_t",
                Arg::Blocking => type_name == "cl_bool",
                Arg::Callback(_) => {
                    let is_function = type_name.contains("(*)")
                        || ["CUhostFn", "CUstreamCallback"].contains(&type_name);
                    is_function && declaration.parameters[index + 1] == "void *"
                }
            };
            if !fits {
                problems.push(format!("{name}: `{parameter}` is {type_name}, not {role:?}"));
            }
        }
        let returns = match declaration.result.as_str() {
            "CUresult" | "cl_int" | "ze_result_t" | "nvrtcResult" => Returns::Status,
            "void" => Returns::Nothing,
            _ => Returns::Pointer,
        };
        if signature.returns != returns {
            problems.push(format!("{name} returns {}", declaration.result));
        }
    }
    problems
}

/// A handle that ends unseen would be used by the drain.
fn every_call_that_ends_something_is_a_release(api: &Api) -> Vec<String> {
    let kinds = api.kinds();
    let mut problems = Vec::new();
    for (name, declaration, signature) in api.described() {
        let ends = ENDING_WORDS.iter().any(|word| name.contains(word))
            && !name.starts_with("clEnqueue")
            && !NO_RELEASES.contains(&name);
        let first = declaration.parameters.first().map_or("", String::as_str);
        // The drain calls the driver with the handles of queues, and of CUDA's contexts.
        let is_drained =
            |kind: &&&Kind| kind.takes_work && (kind.noun != "context" || ***kind == cuda::CONTEXT);
        let is_right = match kinds.iter().filter(is_drained).find(|kind| is_handle(kind, first)) {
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
fn every_call_that_makes_an_object_says_so(api: &Api) -> Vec<String> {
    let mut kinds = api.kinds();
    kinds.retain(|&kind| *kind != cuda::HOST_MEMORY && !kind.is_only_counted);
    let mut problems = Vec::new();
    for (name, declaration, signature) in api.described() {
        for &kind in &kinds {
            let last = declaration.parameters.last().map_or("", String::as_str);
            let makes = if api.model.api() == &opencl::API {
                is_handle(kind, &declaration.result)
                    || name.starts_with("clEnqueue")
                        && *kind == opencl::EVENT
                        && last == "cl_event *"
            } else {
                declaration.parameters.iter().any(|it| points_to_handle(kind, it))
            };
            let says_so = match signature.effect {
                _ if signature.parameters.iter().any(|it| it.1 == Arg::EventOut(kind)) => true,
                Effect::Create(made)
                    if *made == cuda::ADDRESS_RANGE || *made == cuda::IPC_MEMORY =>
                {
                    *kind == cuda::MEMORY
                }
                Effect::Create(made) => made == kind,
                Effect::CreateUntracked(kinds) => kinds.contains(&kind),
                _ => NO_MAKERS.contains(&name),
            };
            if makes && !says_so {
                problems.push(format!("{name} makes a {}", kind.noun));
            }
        }
    }
    problems
}

fn main() {
    macro_rules! named {
        ($($test:ident),*) => { [$((stringify!($test), $test as fn(&Api) -> Vec<String>)),*] };
    }
    let tests = named![
        widths_are_those_of_the_headers,
        roles_fit_the_parameters,
        every_call_that_ends_something_is_a_release,
        every_call_that_makes_an_object_says_so
    ];
    let apis = Box::leak(Box::new(Api::all()));
    assert_eq!(apis.len(), MODELS.len(), "every API is held against its headers");
    let mut trials = Vec::new();
    for api in &*apis {
        for (name, test) in tests {
            let trial = Trial::test(format!("{}::{name}", api.folder), move || {
                let problems = test(api);
                if problems.is_empty() { Ok(()) } else { Err(problems.join("\n").into()) }
            });
            trials.push(trial.with_ignored_flag(!api.include.exists()));
        }
    }
    testkit::run_trials(trials)
}
