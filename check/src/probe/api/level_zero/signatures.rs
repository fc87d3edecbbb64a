//! The functions of Level Zero's core API.

use crate::probe::api::Arg::{Address, Bytes, Handle, Handles, Out, Work};
use crate::probe::api::Effect::*;
use crate::probe::api::Kind::*;
use crate::probe::api::{Api, Arg, Effect, Signature};

const X: Arg = Arg::Other;
const CONTEXT: Arg = Handle(ZeContext);
const QUEUE: Arg = Handle(ZeQueue);
const LIST: Arg = Handle(ZeList);
const APPEND: Arg = Work(ZeList);
const MODULE: Arg = Handle(ZeModule);
const KERNEL: Arg = Handle(ZeKernel);
const MEMORY: Arg = Handle(ZeMemory);
const IMAGE: Arg = Handle(ZeImage);
const POOL: Arg = Handle(ZeEventPool);
const FENCE: Arg = Handle(ZeFence);

pub fn describe(name: &str) -> Signature {
    let (effect, args) = roles(name);
    Signature {
        api: Api::LevelZero,
        effect,
        args,
        callback: None,
        returns_pointer: false,
        ends_cuda_runtime: false,
    }
}

/// The first handle of a call that makes an object is that object's parent.
#[rustfmt::skip]
fn roles(name: &str) -> (Effect, &'static [Arg]) {
    match &name[2..] {
        "ContextCreate" => (Create(ZeContext), &[X, X, Out]),
        "ContextCreateEx" => (Create(ZeContext), &[X, X, X, X, Out]),
        "CommandQueueCreate" => (Create(ZeQueue), &[CONTEXT, X, X, Out]),
        "CommandListCreate" | "CommandListCreateImmediate" => (Create(ZeList), &[CONTEXT, X, X, Out]),
        "ModuleCreate" => (Create(ZeModule), &[CONTEXT, X, X, Out]),
        "KernelCreate" => (Create(ZeKernel), &[MODULE, X, Out]),
        "MemAllocDevice" => (Create(ZeMemory), &[CONTEXT, X, Bytes, X, X, Out]),
        "MemAllocHost" => (Create(ZeMemory), &[CONTEXT, X, Bytes, X, Out]),
        "MemAllocShared" => (Create(ZeMemory), &[CONTEXT, X, X, Bytes, X, X, Out]),
        "ImageCreate" => (Create(ZeImage), &[CONTEXT, X, X, Out]),
        "ImageViewCreateExp" | "ImageViewCreateExt" => (Create(ZeImage), &[CONTEXT, X, X, IMAGE, Out]),
        "SamplerCreate" => (Create(ZeSampler), &[CONTEXT, X, X, Out]),
        "EventPoolCreate" => (Create(ZeEventPool), &[CONTEXT, X, X, X, Out]),
        "EventCreate" => (Create(ZeEvent), &[POOL, X, Out]),
        "EventCounterBasedCreate" => (Create(ZeEvent), &[CONTEXT, X, X, Out]),
        "FenceCreate" => (Create(ZeFence), &[QUEUE, X, Out]),
        "PhysicalMemCreate" => (Create(ZePhysicalMemory), &[CONTEXT, X, X, Out]),

        "ContextDestroy" => (Release(ZeContext), &[CONTEXT]),
        "CommandQueueDestroy" => (Release(ZeQueue), &[QUEUE]),
        "CommandListDestroy" => (Release(ZeList), &[LIST]),
        "ModuleDestroy" => (Release(ZeModule), &[MODULE]),
        "KernelDestroy" => (Release(ZeKernel), &[KERNEL]),
        "MemFree" => (Release(ZeMemory), &[CONTEXT, MEMORY]),
        "MemFreeExt" => (Release(ZeMemory), &[CONTEXT, X, MEMORY]),
        "ImageDestroy" => (Release(ZeImage), &[IMAGE]),
        "SamplerDestroy" => (Release(ZeSampler), &[Handle(ZeSampler)]),
        "EventPoolDestroy" => (Release(ZeEventPool), &[POOL]),
        "EventDestroy" => (Release(ZeEvent), &[Handle(ZeEvent)]),
        "FenceDestroy" => (Release(ZeFence), &[FENCE]),
        "PhysicalMemDestroy" => (Release(ZePhysicalMemory), &[CONTEXT, Handle(ZePhysicalMemory)]),

        "CommandQueueSynchronize" => (Wait, &[QUEUE]),
        "CommandListHostSynchronize" => (Wait, &[LIST]),
        "FenceHostSynchronize" => (Wait, &[FENCE]),
        "EventHostSynchronize" | "DeviceSynchronize" => (Wait, &[]),

        "KernelSetArgumentValue" => (SetArgument, &[KERNEL]),
        "CommandListAppendLaunchKernel" | "CommandListAppendLaunchCooperativeKernel"
        | "CommandListAppendLaunchKernelIndirect" | "CommandListAppendLaunchKernelWithParameters"
            => (Launch, &[APPEND, KERNEL]),
        // It replaces the arguments that were set.
        "CommandListAppendLaunchKernelWithArguments" => (ZeLaunchWithArguments, &[APPEND, KERNEL]),
        "CommandQueueExecuteCommandLists" => (Use, &[Work(ZeQueue), X, Handles(ZeList), FENCE]),
        "CommandListImmediateAppendCommandListsExp" | "CommandListImmediateAppendCommandListsWithParameters"
            => (Use, &[APPEND, X, Handles(ZeList)]),
        "CommandListAppendMemoryCopy" | "CommandListAppendMemoryCopyWithParameters" => (Use, &[APPEND, Address, Address]),
        "CommandListAppendMemoryFill" | "CommandListAppendMemoryFillWithParameters" => (Use, &[APPEND, Address]),
        "CommandListAppendImageCopy" | "CommandListAppendImageCopyRegion" => (Use, &[APPEND, IMAGE, IMAGE]),
        "CommandListAppendImageCopyToMemory" => (Use, &[APPEND, Address, IMAGE]),
        "CommandListAppendImageCopyFromMemory" => (Use, &[APPEND, IMAGE, Address]),
        "CommandListClose" | "CommandListReset" => (Use, &[LIST]),
        "FenceQueryStatus" | "FenceReset" => (Use, &[FENCE]),
        "ModuleGetNativeBinary" | "ModuleGetKernelNames" | "ModuleGetProperties" => (Use, &[MODULE]),

        "CommandListCreateCloneExp" => (CreateUntracked(&[ZeList]), &[LIST]),
        "EventPoolOpenIpcHandle" => (CreateUntracked(&[ZeEventPool]), &[CONTEXT]),
        "MemOpenIpcHandle" | "VirtualMemReserve" => (CreateUntracked(&[ZeMemory]), &[CONTEXT]),
        "ModuleGetGlobalPointer" => (CreateUntracked(&[ZeMemory]), &[MODULE]),
        "EventPoolCloseIpcHandle" | "MemCloseIpcHandle" | "ModuleBuildLogDestroy" | "VirtualMemFree"
        | "VirtualMemUnmap" => (ReleaseUntracked, &[]),

        other if other.starts_with("CommandListAppend") => (Use, &[APPEND]),
        other if other.starts_with("Kernel") => (Use, &[KERNEL]),
        _ => (Use, &[]),
    }
}
