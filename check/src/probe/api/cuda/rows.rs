//! The functions of the CUDA driver API, by their names without `_v2`, `_ptsz` and the like.

use super::kinds::*;
use crate::probe::model::Arg::{Address, Bytes, Handle, Out, Symbol, Work};
use crate::probe::model::Effect::*;
use crate::probe::model::{Arg, Callback, Name, Returns, Row, Signature, When, rows};

pub fn describe(name: Name) -> Signature {
    let base = name.base();
    let other_version = match base {
        "cuCtxSynchronize" => name.text != base,
        _ => name.text == base && !name.is_looked_up,
    };
    let row = Row::find(OTHER_VERSIONS, base).filter(|_| other_version);
    Signature::new(&API, name, row.or_else(|| Row::find(ROWS, base)), Returns::Status)
}

const fn after_work(data_position: usize) -> Arg {
    Arg::Callback(Callback { when: When::AfterWork, data_position })
}

static OTHER_VERSIONS: &[Row] = rows! {
    // Since CUDA 13.
    cuCtxSynchronize(context: Handle(&CONTEXT)) => Wait;
    // The oldest versions take sizes and addresses of 32 bits.
    cuMemAlloc | cuMemAllocHost | cuMemAllocPitch() => CreateUntracked(&[&MEMORY, &HOST_MEMORY]);
};

static ROWS: &[Row] = rows! {
    cuGetProcAddress(symbol: Symbol, function, version, flags) => Lookup { needs_driver: false };
    cuDriverGetVersion | cuGetErrorName | cuGetErrorString | cuGetExportTable() => Inert;

    cuDevicePrimaryCtxRetain(context: Out, device) => Create(&CONTEXT);
    cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxReset(device) => ReleaseUntracked;
    cuCtxCreate | cuCtxAttach(context: Out) => Create(&CONTEXT);
    cuCtxDestroy | cuCtxDetach(context: Handle(&CONTEXT)) => Release(&CONTEXT);
    cuCtxSetCurrent | cuCtxPushCurrent(context: Handle(&CONTEXT)) => Query;
    cuCtxGetId | cuCtxGetApiVersion(context: Handle(&CONTEXT)) => Query;
    cuCtxEnablePeerAccess(context: Handle(&CONTEXT));
    cuCtxDisablePeerAccess(context: Handle(&CONTEXT)) => ReleaseUntracked;
    cuCtxSynchronize() => Wait;

    cuStreamCreate | cuStreamCreateWithPriority(stream: Out) => Create(&STREAM);
    cuStreamDestroy(stream: Handle(&STREAM)) => Release(&STREAM);
    cuStreamSynchronize(stream: Handle(&STREAM)) => Wait;
    cuStreamWaitEvent(stream: Handle(&STREAM), event: Handle(&EVENT));
    cuStreamQuery | cuStreamBeginCapture(stream: Handle(&STREAM));
    cuStreamIsCapturing | cuStreamGetCaptureInfo | cuStreamGetCtx | cuStreamGetId | cuStreamGetFlags
        | cuStreamGetPriority(stream: Handle(&STREAM)) => Query;
    cuLaunchHostFunc(stream: Work(&STREAM), function: after_work(0));
    cuStreamAddCallback(stream: Work(&STREAM), function: after_work(2));
    cuStreamWaitValue32 | cuStreamWaitValue64 | cuStreamWriteValue32
        | cuStreamWriteValue64(stream: Work(&STREAM), address: Address(&MEMORY));

    cuEventCreate | cuIpcOpenEventHandle(event: Out) => Create(&EVENT);
    cuEventDestroy(event: Handle(&EVENT)) => Release(&EVENT);
    cuEventRecord | cuEventRecordWithFlags(event: Handle(&EVENT), stream: Handle(&STREAM));
    cuEventQuery(event: Handle(&EVENT));
    cuEventSynchronize(event: Handle(&EVENT)) => Wait;
    cuEventElapsedTime(time, start: Handle(&EVENT), end: Handle(&EVENT));

    cuModuleLoad | cuModuleLoadData | cuModuleLoadDataEx | cuModuleLoadFatBinary(module: Out) => Create(&MODULE);
    cuModuleUnload(module: Handle(&MODULE)) => Release(&MODULE);
    cuModuleGetFunction(function: Out, module: Handle(&MODULE)) => Create(&FUNCTION);
    cuModuleGetGlobal(address, size, module: Handle(&MODULE));
    cuLibraryLoadData | cuLibraryLoadFromFile(library: Out) => Create(&LIBRARY);
    cuLibraryUnload(library: Handle(&LIBRARY)) => Release(&LIBRARY);
    cuLibraryGetKernel(kernel: Out, library: Handle(&LIBRARY)) => Create(&KERNEL);
    cuKernelGetFunction(function: Out, kernel: Handle(&KERNEL)) => Create(&FUNCTION);
    cuFuncGetAttribute(value, attribute, function: Handle(&FUNCTION)) => Query;
    cuFuncSetAttribute | cuFuncSetCacheConfig(function: Handle(&FUNCTION));
    cuLaunchKernel | cuLaunchCooperativeKernel(
        kernel: Handle(&FUNCTION), grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes,
        stream: Work(&STREAM), arguments
    ) => Launch;
    cuLaunchKernelEx(config, kernel: Handle(&FUNCTION), arguments) => Launch;
    cuGraphLaunch(graph, stream: Work(&STREAM));

    cuMemAlloc | cuMemAllocManaged(address: Out, size: Bytes) => Create(&MEMORY);
    cuMemAllocPitch(address: Out, pitch, width, height) => Create(&MEMORY);
    cuMemAllocAsync(address: Out, size: Bytes, stream: Handle(&STREAM)) => Create(&MEMORY);
    cuMemAllocFromPoolAsync(address: Out, size: Bytes, pool, stream: Handle(&STREAM)) => Create(&MEMORY);
    cuMemFree(address: Handle(&MEMORY)) => Release(&MEMORY);
    cuMemFreeAsync(address: Handle(&MEMORY), stream: Handle(&STREAM)) => Release(&MEMORY);
    cuMemAllocHost | cuMemHostAlloc(address: Out, size: Bytes) => Create(&HOST_MEMORY);
    cuMemFreeHost(address: Handle(&HOST_MEMORY)) => Release(&HOST_MEMORY);
    cuArrayCreate | cuArray3DCreate(array: Out, description) => Create(&ARRAY);
    cuMemHostRegister(address, size);
    cuMipmappedArrayCreate(array, description, levels);
    cuArrayDestroy(array: Handle(&ARRAY)) => Release(&ARRAY);

    cuGraphCreate | cuGraphClone(graph: Out) => Create(&GRAPH);
    cuStreamEndCapture(stream: Handle(&STREAM), graph: Out) => Create(&GRAPH);
    cuGraphDestroy(graph: Handle(&GRAPH)) => Release(&GRAPH);
    cuGraphInstantiate | cuGraphInstantiateWithFlags
        | cuGraphInstantiateWithParams(executable: Out) => Create(&GRAPH_EXEC);
    cuGraphExecDestroy(executable: Handle(&GRAPH_EXEC)) => Release(&GRAPH_EXEC);
    cuMemCreate(allocation: Out, size: Bytes, properties) => Create(&PHYSICAL_MEMORY);
    cuMemImportFromShareableHandle | cuMemRetainAllocationHandle
        | cuMulticastCreate(allocation: Out) => Create(&PHYSICAL_MEMORY);
    cuMemRelease(allocation: Handle(&PHYSICAL_MEMORY)) => Release(&PHYSICAL_MEMORY);
    cuMemAddressReserve(address: Out) => Create(&ADDRESS_RANGE);
    cuMemAddressFree(address: Handle(&ADDRESS_RANGE)) => Release(&ADDRESS_RANGE);
    cuIpcOpenMemHandle(address: Out) => Create(&IPC_MEMORY);
    cuIpcCloseMemHandle(address: Handle(&IPC_MEMORY)) => Release(&IPC_MEMORY);
    cuTexObjectCreate(texture: Out) => Create(&TEXTURE);
    cuTexObjectDestroy(texture: Handle(&TEXTURE)) => Release(&TEXTURE);
    cuSurfObjectCreate(surface: Out) => Create(&SURFACE);
    cuSurfObjectDestroy(surface: Handle(&SURFACE)) => Release(&SURFACE);

    cuMemcpyHtoD | cuMemsetD8 | cuMemsetD16 | cuMemsetD32 | cuMemsetD2D8 | cuMemsetD2D16
        | cuMemsetD2D32(to: Address(&MEMORY));
    cuMemcpyDtoH(to, from: Address(&MEMORY));
    cuMemcpyDtoD(to: Address(&MEMORY), from: Address(&MEMORY));
    cuMemcpyHtoDAsync(to: Address(&MEMORY), from, size, stream: Work(&STREAM));
    cuMemsetD8Async | cuMemsetD16Async
        | cuMemsetD32Async(to: Address(&MEMORY), value, count, stream: Work(&STREAM));
    cuMemsetD2D8Async | cuMemsetD2D16Async
        | cuMemsetD2D32Async(to: Address(&MEMORY), pitch, value, width, height, stream: Work(&STREAM));
    cuMemcpyDtoHAsync(to, from: Address(&MEMORY), size, stream: Work(&STREAM));
    cuMemcpyDtoDAsync(to: Address(&MEMORY), from: Address(&MEMORY), size, stream: Work(&STREAM));
    // This takes host addresses too, and the heap may have grown over a dead allocation.
    cuMemcpyAsync(to, from, size, stream: Work(&STREAM));
    cuMemcpy2DAsync | cuMemcpy3DAsync | cuMemcpy3DPeerAsync(description, stream: Work(&STREAM));
    cuMemcpyPeerAsync(
        to: Address(&MEMORY), to_context: Handle(&CONTEXT),
        from: Address(&MEMORY), from_context: Handle(&CONTEXT), size, stream: Work(&STREAM)
    );

    cuCtxFromGreenCtx | cuGreenCtxCreate | cuGLCtxCreate | cuVDPAUCtxCreate() => CreateUntracked(&[&CONTEXT]);
    cuGreenCtxStreamCreate() => CreateUntracked(&[&STREAM]);
    cuLibraryGetModule | cuFuncGetModule() => CreateUntracked(&[&MODULE]);
    cuModuleEnumerateFunctions | cuLibraryEnumerateKernels() => CreateUntracked(&[&FUNCTION, &KERNEL]);
    cuEventCreateFromEGLSync() => CreateUntracked(&[&EVENT]);
    cuMemMap(address, size, offset, allocation) => CreateUntracked(&[&MEMORY]);
    cuMemPoolImportPointer | cuExternalMemoryGetMappedBuffer | cuGraphAddMemAllocNode
        | cuGraphAddNode | cuGraphicsResourceGetMappedPointer | cuGLMapBufferObject
        | cuGLMapBufferObjectAsync() => CreateUntracked(&[&MEMORY]);
    cuArrayGetPlane | cuMipmappedArrayGetLevel
        | cuGraphicsSubResourceGetMappedArray() => CreateUntracked(&[&ARRAY]);
    cuKernelGetLibrary() => CreateUntracked(&[&LIBRARY]);

    cuMemUnmap(address, size) => ReleaseUntracked;
    cuMemHostUnregister | cuMemPoolDestroy | cuMemPoolTrimTo | cuDeviceGraphMemTrim
        | cuMulticastUnbind | cuMipmappedArrayDestroy | cuLinkDestroy | cuGraphReleaseUserObject
        | cuUserObjectRelease | cuGreenCtxDestroy | cuTexRefDestroy | cuDestroyExternalMemory
        | cuDestroyExternalSemaphore | cuGraphicsUnregisterResource | cuGraphicsUnmapResources
        | cuGLUnregisterBufferObject | cuGLUnmapBufferObject | cuGLUnmapBufferObjectAsync
        | cuEGLStreamConsumerDisconnect | cuEGLStreamProducerDisconnect | cuEGLStreamConsumerReleaseFrame
        | cuLogicalEndpointDestroy | cuLogicalEndpointIdRelease | cuLogicalEndpointUnbind() => ReleaseUntracked;
};
