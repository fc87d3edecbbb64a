//! The OpenCL functions, up to version 3.0.

use crate::probe::api::Arg::{
    Blocking, Bytes, Callback as Function, EventOut, Handle, Handles, Notify, Out, Status, Work,
};
use crate::probe::api::Effect::*;
use crate::probe::api::Kind::*;
use crate::probe::api::{Api, Arg, Callback, Effect, Signature};

const X: Arg = Arg::Other;
const CONTEXT: Arg = Handle(ClContext);
const QUEUE: Arg = Handle(ClQueue);
const PROGRAM: Arg = Handle(ClProgram);
const KERNEL: Arg = Handle(ClKernel);
const MEMORY: Arg = Handle(ClMemory);
const SAMPLER: Arg = Handle(ClSampler);
const EVENT: Arg = Handle(ClEvent);
const EVENTS: Arg = Handles(ClEvent);

/// The arguments of a command: its queue, its own, the wait list, its event, and any after that.
macro_rules! command {
    ($($own:expr),* $(; $last:expr)?) => {
        &[Work(ClQueue), $($own,)* X, EVENTS, EventOut, $($last)?]
    };
}

pub fn describe(name: &str) -> Signature {
    let (effect, args) = roles(name);
    let callback = match name {
        "clSetEventCallback" => Some((Callback::AfterWork, 2)),
        "clSetMemObjectDestructorCallback" | "clSetContextDestructorCallback" => {
            Some((Callback::Destructor, 1))
        }
        _ => args.contains(&Notify).then_some((Callback::Built, 1)),
    };
    let is_untracked = matches!(effect, CreateUntracked(_)) && !name.starts_with("clEnqueue");
    let allocates = is_untracked || name.contains("Alloc") && !name.contains("Info");
    let returns_pointer = args.contains(&Status) || allocates || effect == ClLookup;
    Signature {
        api: Api::OpenCl,
        effect,
        args,
        callback,
        returns_pointer,
        ends_cuda_runtime: false,
    }
}

#[rustfmt::skip]
fn roles(name: &str) -> (Effect, &'static [Arg]) {
    match &name[2..] {
        "GetExtensionFunctionAddress" => (ClLookup, &[Arg::Name]),
        "GetExtensionFunctionAddressForPlatform" => (ClLookup, &[X, Arg::Name]),

        "CreateContext" => (Create(ClContext), &[X, X, X, X, X, Status]),
        "CreateContextFromType" => (Create(ClContext), &[X, X, X, X, Status]),
        "CreateCommandQueue" | "CreateCommandQueueWithProperties" | "CreateCommandQueueWithPropertiesKHR"
            => (Create(ClQueue), &[CONTEXT, X, X, Status]),
        "CreateBuffer" => (Create(ClMemory), &[CONTEXT, X, Bytes, X, Status]),
        "CreateBufferWithProperties" => (Create(ClMemory), &[CONTEXT, X, X, Bytes, X, Status]),
        "CreateSubBuffer" => (Create(ClMemory), &[MEMORY, X, X, X, Status]),
        "CreateImage" | "CreatePipe" | "CreateFromGLTexture" | "CreateFromGLTexture2D" | "CreateFromGLTexture3D"
            => (Create(ClMemory), &[CONTEXT, X, X, X, X, Status]),
        "CreateImageWithProperties" => (Create(ClMemory), &[CONTEXT, X, X, X, X, X, Status]),
        "CreateImage2D" => (Create(ClMemory), &[CONTEXT, X, X, X, X, X, X, Status]),
        "CreateImage3D" => (Create(ClMemory), &[CONTEXT, X, X, X, X, X, X, X, X, Status]),
        "CreateFromGLBuffer" | "CreateFromGLRenderbuffer" => (Create(ClMemory), &[CONTEXT, X, X, Status]),
        "CreateSampler" => (Create(ClSampler), &[CONTEXT, X, X, X, Status]),
        "CreateSamplerWithProperties" => (Create(ClSampler), &[CONTEXT, X, Status]),
        "CreateProgramWithSource" | "CreateProgramWithBuiltInKernels" => (Create(ClProgram), &[CONTEXT, X, X, X, Status]),
        "CreateProgramWithBinary" => (Create(ClProgram), &[CONTEXT, X, X, X, X, X, Status]),
        "CreateProgramWithIL" | "CreateProgramWithILKHR" => (Create(ClProgram), &[CONTEXT, X, X, Status]),
        "LinkProgram" => (Create(ClProgram), &[CONTEXT, X, X, X, X, Handles(ClProgram), Notify, X, Status]),
        "CreateKernel" => (Create(ClKernel), &[PROGRAM, X, Status]),
        "CreateKernelsInProgram" => (ClCreateKernels, &[PROGRAM, X, Out]),
        "CloneKernel" => (ClCloneKernel, &[KERNEL, Status]),
        "CreateUserEvent" => (Create(ClEvent), &[CONTEXT, Status]),

        "RetainContext" => (Retain(ClContext), &[CONTEXT]),
        "RetainCommandQueue" => (Retain(ClQueue), &[QUEUE]),
        "RetainMemObject" => (Retain(ClMemory), &[MEMORY]),
        "RetainSampler" => (Retain(ClSampler), &[SAMPLER]),
        "RetainProgram" => (Retain(ClProgram), &[PROGRAM]),
        "RetainKernel" => (Retain(ClKernel), &[KERNEL]),
        "RetainEvent" => (Retain(ClEvent), &[EVENT]),
        "ReleaseContext" => (Release(ClContext), &[CONTEXT]),
        "ReleaseCommandQueue" => (Release(ClQueue), &[QUEUE]),
        "ReleaseMemObject" => (Release(ClMemory), &[MEMORY]),
        "ReleaseSampler" => (Release(ClSampler), &[SAMPLER]),
        "ReleaseProgram" => (Release(ClProgram), &[PROGRAM]),
        "ReleaseKernel" => (Release(ClKernel), &[KERNEL]),
        "ReleaseEvent" => (Release(ClEvent), &[EVENT]),

        "GetCommandQueueInfo" => (ClInfo, &[QUEUE]),
        "GetMemObjectInfo" | "GetImageInfo" | "GetPipeInfo" => (ClInfo, &[MEMORY]),
        "GetSamplerInfo" => (ClInfo, &[SAMPLER]),
        "GetProgramInfo" => (ClInfo, &[PROGRAM]),
        "GetKernelInfo" => (ClInfo, &[KERNEL]),
        "GetEventInfo" => (ClInfo, &[EVENT]),
        "GetContextInfo" | "GetSupportedImageFormats" => (Use, &[CONTEXT]),
        "SVMAlloc" | "SVMAllocARM" => (Create(ClSharedMemory), &[CONTEXT, X, Bytes]),
        "HostMemAllocINTEL" => (Create(ClSharedMemory), &[CONTEXT, X, Bytes, X, Status]),
        "DeviceMemAllocINTEL" | "SharedMemAllocINTEL" => (Create(ClSharedMemory), &[CONTEXT, X, X, Bytes, X, Status]),
        "SVMFree" | "SVMFreeARM" | "MemFreeINTEL" | "MemBlockingFreeINTEL"
            => (Release(ClSharedMemory), &[CONTEXT, Handle(ClSharedMemory)]),
        "ReleaseDevice" | "ReleaseDeviceEXT" | "ReleaseCommandBufferKHR" | "ReleaseSemaphoreKHR"
        | "ReleaseAcceleratorINTEL" | "UnloadCompiler" | "UnloadPlatformCompiler" => (ReleaseUntracked, &[]),
        "GetProgramBuildInfo" | "SetProgramSpecializationConstant" => (Use, &[PROGRAM]),
        "GetKernelArgInfo" | "GetKernelWorkGroupInfo" | "GetKernelSubGroupInfo" | "SetKernelExecInfo" => (Use, &[KERNEL]),
        "GetEventProfilingInfo" | "SetUserEventStatus" => (Use, &[EVENT]),

        "BuildProgram" => (Use, &[PROGRAM, X, X, X, Notify]),
        "CompileProgram" => (Use, &[PROGRAM, X, X, X, X, Handles(ClProgram), X, Notify]),
        "SetKernelArg" => (SetArgument, &[KERNEL]),
        "SetKernelArgSVMPointer" | "SetKernelArgMemPointerINTEL" | "SetKernelArgDevicePointerEXT"
            => (ClSetPointerArgument, &[KERNEL]),
        "SetEventCallback" => (Use, &[EVENT, X, Function]),
        "SetMemObjectDestructorCallback" => (Use, &[MEMORY, Function]),
        "SetContextDestructorCallback" => (Use, &[CONTEXT, Function]),
        "Flush" => (ClFlush, &[QUEUE]),
        "EnqueueBarrier" => (Use, &[QUEUE]),
        "EnqueueWaitForEvents" => (Use, &[QUEUE, X, EVENTS]),
        "Finish" => (Wait, &[QUEUE]),
        "WaitForEvents" => (Wait, &[X, EVENTS]),

        "EnqueueNDRangeKernel" => (Launch, command![KERNEL, X, X, X, X]),
        "EnqueueTask" => (Launch, command![KERNEL]),
        "EnqueueNativeKernel" => (Use, command![X, X, X, X, Handles(ClMemory), X]),
        "EnqueueReadBuffer" | "EnqueueWriteBuffer" => (Use, command![MEMORY, Blocking, X, X, X]),
        "EnqueueReadBufferRect" | "EnqueueWriteBufferRect" => (Use, command![MEMORY, Blocking, X, X, X, X, X, X, X, X]),
        "EnqueueReadImage" | "EnqueueWriteImage" => (Use, command![MEMORY, Blocking, X, X, X, X, X]),
        "EnqueueCopyBuffer" | "EnqueueCopyImage" | "EnqueueCopyImageToBuffer" | "EnqueueCopyBufferToImage"
            => (Use, command![MEMORY, MEMORY, X, X, X]),
        "EnqueueCopyBufferRect" => (Use, command![MEMORY, MEMORY, X, X, X, X, X, X, X]),
        "EnqueueFillBuffer" => (Use, command![MEMORY, X, X, X, X]),
        "EnqueueFillImage" => (Use, command![MEMORY, X, X, X]),
        "EnqueueMapBuffer" => (ClMap, command![MEMORY, Blocking, X, X, X; Status]),
        "EnqueueMapImage" => (ClMap, command![MEMORY, Blocking, X, X, X, X, X; Status]),
        "EnqueueUnmapMemObject" => (ClUnmap, command![MEMORY, X]),
        "EnqueueMigrateMemObjects" => (Use, command![X, Handles(ClMemory), X]),
        "EnqueueAcquireGLObjects" | "EnqueueReleaseGLObjects" => (Use, command![X, Handles(ClMemory)]),
        "EnqueueMarkerWithWaitList" | "EnqueueBarrierWithWaitList" => (Use, command![]),
        "EnqueueMarker" => (Use, &[Work(ClQueue), EventOut]),
        "EnqueueSVMMemcpy" | "EnqueueSVMMap" | "EnqueueMemcpyINTEL" => (Use, command![Blocking, X, X, X]),
        "EnqueueSVMFree" | "EnqueueSVMFreeARM" => (ClFreeShared, command![X, X, X, X]),
        "EnqueueSVMMemFill" | "EnqueueSVMMigrateMem" | "EnqueueMemFillINTEL"
            => (Use, command![X, X, X, X]),
        "EnqueueSVMUnmap" => (Use, command![X]),

        "CreateSubDevices" | "CreateSubDevicesEXT" => (Use, &[]),
        // Its queues are optional, and otherwise those that it was recorded for.
        "EnqueueCommandBufferKHR" => (CreateUntracked(&[ClEvent]), &[]),
        other if other.starts_with("Enqueue") => (CreateUntracked(&[ClEvent]), &[Work(ClQueue)]),
        other if other.starts_with("Create") || other.starts_with("Import")
            => (CreateUntracked(&[ClQueue, ClProgram, ClMemory, ClEvent]), &[]),
        _ => (Use, &[]),
    }
}
