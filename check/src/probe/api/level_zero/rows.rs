//! The functions of Level Zero's core API.

use super::kinds::*;
use crate::probe::model::Arg::{Address, Bytes, Handle, Handles, Out, Work};
use crate::probe::model::Effect::*;
use crate::probe::model::{Name, Returns, Row, Signature, rows};

pub fn describe(name: Name) -> Signature {
    let row = Row::find(ROWS, name.text).or_else(|| Row::find_by_prefix(FAMILIES, name.text));
    Signature::new(&API, name, row, Returns::Status)
}

/// The functions that have no row, by the start of their names.
static FAMILIES: &[Row] = rows! {
    zeCommandListAppend(list: Work(&LIST));
    zeKernel(kernel: Handle(&KERNEL));
};

/// The first handle of a call that makes an object is that object's parent.
static ROWS: &[Row] = rows! {
    zeContextCreate(driver, description, context: Out) => Create(&CONTEXT);
    zeContextCreateEx(driver, description, count, devices, context: Out) => Create(&CONTEXT);
    zeCommandQueueCreate(context: Handle(&CONTEXT), device, description, queue: Out) => Create(&QUEUE);
    zeCommandListCreate
        | zeCommandListCreateImmediate(context: Handle(&CONTEXT), device, description, list: Out) => Create(&LIST);
    zeModuleCreate(context: Handle(&CONTEXT), device, description, module: Out) => Create(&MODULE);
    zeKernelCreate(module: Handle(&MODULE), description, kernel: Out) => Create(&KERNEL);
    zeMemAllocDevice(
        context: Handle(&CONTEXT), description, size: Bytes, alignment, device, address: Out
    ) => Create(&MEMORY);
    zeMemAllocHost(context: Handle(&CONTEXT), description, size: Bytes, alignment, address: Out) => Create(&MEMORY);
    zeMemAllocShared(
        context: Handle(&CONTEXT), description, host_description, size: Bytes, alignment, device, address: Out
    ) => Create(&MEMORY);
    zeImageCreate(context: Handle(&CONTEXT), device, description, image: Out) => Create(&IMAGE);
    zeImageViewCreateExp | zeImageViewCreateExt(
        context: Handle(&CONTEXT), device, description, image: Handle(&IMAGE), view: Out
    ) => Create(&IMAGE);
    zeSamplerCreate(context: Handle(&CONTEXT), device, description, sampler: Out) => Create(&SAMPLER);
    zeEventPoolCreate(context: Handle(&CONTEXT), description, count, devices, pool: Out) => Create(&EVENT_POOL);
    zeEventCreate(pool: Handle(&EVENT_POOL), description, event: Out) => Create(&EVENT);
    zeEventCounterBasedCreate(context: Handle(&CONTEXT), device, description, event: Out) => Create(&EVENT);
    zeFenceCreate(queue: Handle(&QUEUE), description, fence: Out) => Create(&FENCE);
    zePhysicalMemCreate(context: Handle(&CONTEXT), device, description, allocation: Out) => Create(&PHYSICAL_MEMORY);

    zeContextDestroy(context: Handle(&CONTEXT)) => Release(&CONTEXT);
    zeCommandQueueDestroy(queue: Handle(&QUEUE)) => Release(&QUEUE);
    zeCommandListDestroy(list: Handle(&LIST)) => Release(&LIST);
    zeModuleDestroy(module: Handle(&MODULE)) => Release(&MODULE);
    zeKernelDestroy(kernel: Handle(&KERNEL)) => Release(&KERNEL);
    zeMemFree(context: Handle(&CONTEXT), address: Handle(&MEMORY)) => Release(&MEMORY);
    zeMemFreeExt(context: Handle(&CONTEXT), description, address: Handle(&MEMORY)) => Release(&MEMORY);
    zeImageDestroy(image: Handle(&IMAGE)) => Release(&IMAGE);
    zeSamplerDestroy(sampler: Handle(&SAMPLER)) => Release(&SAMPLER);
    zeEventPoolDestroy(pool: Handle(&EVENT_POOL)) => Release(&EVENT_POOL);
    zeEventDestroy(event: Handle(&EVENT)) => Release(&EVENT);
    zeFenceDestroy(fence: Handle(&FENCE)) => Release(&FENCE);
    zePhysicalMemDestroy(context: Handle(&CONTEXT), allocation: Handle(&PHYSICAL_MEMORY)) => Release(&PHYSICAL_MEMORY);

    zeCommandQueueSynchronize(queue: Handle(&QUEUE)) => Wait;
    zeCommandListHostSynchronize(list: Handle(&LIST)) => Wait;
    zeFenceHostSynchronize(fence: Handle(&FENCE)) => Wait;
    zeEventHostSynchronize | zeDeviceSynchronize() => Wait;

    zeKernelSetArgumentValue(kernel: Handle(&KERNEL), index, size, value) => SetArgument;
    zeCommandListAppendLaunchKernel | zeCommandListAppendLaunchCooperativeKernel
        | zeCommandListAppendLaunchKernelIndirect
        | zeCommandListAppendLaunchKernelWithParameters(list: Work(&LIST), kernel: Handle(&KERNEL)) => Launch;
    // It replaces the arguments that were set, so those need not be alive.
    zeCommandListAppendLaunchKernelWithArguments(list: Work(&LIST), kernel: Handle(&KERNEL));
    zeCommandQueueExecuteCommandLists(queue: Work(&QUEUE), count, lists: Handles(&LIST), fence: Handle(&FENCE));
    zeCommandListImmediateAppendCommandListsExp
        | zeCommandListImmediateAppendCommandListsWithParameters(list: Work(&LIST), count, lists: Handles(&LIST));
    zeCommandListAppendMemoryCopy | zeCommandListAppendMemoryCopyWithParameters(
        list: Work(&LIST), to: Address(&MEMORY), from: Address(&MEMORY)
    );
    zeCommandListAppendMemoryFill
        | zeCommandListAppendMemoryFillWithParameters(list: Work(&LIST), to: Address(&MEMORY));
    zeCommandListAppendImageCopy
        | zeCommandListAppendImageCopyRegion(list: Work(&LIST), to: Handle(&IMAGE), from: Handle(&IMAGE));
    zeCommandListAppendImageCopyToMemory(list: Work(&LIST), to: Address(&MEMORY), from: Handle(&IMAGE));
    zeCommandListAppendImageCopyFromMemory(list: Work(&LIST), to: Handle(&IMAGE), from: Address(&MEMORY));
    zeCommandListClose | zeCommandListReset(list: Handle(&LIST));
    zeFenceQueryStatus | zeFenceReset(fence: Handle(&FENCE));
    zeModuleGetNativeBinary | zeModuleGetKernelNames | zeModuleGetProperties(module: Handle(&MODULE));

    zeCommandListCreateCloneExp(list: Handle(&LIST)) => CreateUntracked(&[&LIST]);
    zeEventPoolOpenIpcHandle(context: Handle(&CONTEXT)) => CreateUntracked(&[&EVENT_POOL]);
    zeMemOpenIpcHandle | zeVirtualMemReserve(context: Handle(&CONTEXT)) => CreateUntracked(&[&MEMORY]);
    zeModuleGetGlobalPointer(module: Handle(&MODULE)) => CreateUntracked(&[&MEMORY]);
    zeEventPoolCloseIpcHandle | zeMemCloseIpcHandle | zeModuleBuildLogDestroy | zeVirtualMemFree
        | zeVirtualMemUnmap() => ReleaseUntracked;
};
