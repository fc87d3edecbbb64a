//! The functions of the CUDA driver API, by their names without `_v2`, `_ptsz` and the like.

use crate::probe::api::Arg::{Address, Bytes, Callback as Function, Handle, Out, Work};
use crate::probe::api::Effect::*;
use crate::probe::api::Kind::*;
use crate::probe::api::{Api, Arg, Callback, Effect, Name, Signature};

const X: Arg = Arg::Other;
const CONTEXT: Arg = Handle(CuContext);
const STREAM: Arg = Handle(CuStream);
const WORK: Arg = Work(CuStream);
const MODULE: Arg = Handle(CuModule);
const LIBRARY: Arg = Handle(CuLibrary);
const FUNCTION: Arg = Handle(CuFunction);
const EVENT: Arg = Handle(CuEvent);

pub fn describe(name: Name) -> Signature {
    let base = name.text.split('_').next().unwrap_or(name.text);
    let (effect, args) = match base {
        "cuCtxSynchronize" if name.text != base => (Wait, &[CONTEXT][..]),
        // The oldest versions take sizes and addresses of 32 bits.
        "cuMemAlloc" | "cuMemAllocHost" | "cuMemAllocPitch"
            if name.text == base && !name.is_looked_up =>
        {
            (CreateUntracked(&[CuMemory, CuHostMemory]), &[][..])
        }
        _ => roles(base),
    };
    let callback = match base {
        "cuLaunchHostFunc" => Some((Callback::AfterWork, 0)),
        "cuStreamAddCallback" => Some((Callback::AfterWork, 2)),
        _ => None,
    };
    let ends_cuda_runtime =
        name.is_looked_up && matches!(effect, CuReleasePrimary | Release(CuLibrary | CuModule));
    Signature { api: Api::Cuda, effect, args, callback, returns_pointer: false, ends_cuda_runtime }
}

#[rustfmt::skip]
fn roles(base: &str) -> (Effect, &'static [Arg]) {
    match &base[2..] {
        "GetProcAddress" => (CuLookup, &[Arg::Name]),
        "DriverGetVersion" | "GetErrorName" | "GetErrorString" => (Inert, &[]),
        "GetExportTable" => (CuPrivateLookup, &[]),

        "DevicePrimaryCtxRetain" => (CuRetainPrimary, &[Out]),
        "DevicePrimaryCtxRelease" => (CuReleasePrimary, &[]),
        "DevicePrimaryCtxReset" => (CuResetPrimary, &[]),
        "CtxCreate" | "CtxAttach" => (Create(CuContext), &[Out]),
        "CtxDestroy" | "CtxDetach" => (Release(CuContext), &[CONTEXT]),
        "CtxSetCurrent" | "CtxPushCurrent" => (CuBind, &[CONTEXT]),
        "CtxPopCurrent" | "CtxGetCurrent" => (CuBind, &[Out]),
        "CtxGetId" | "CtxGetApiVersion" | "CtxEnablePeerAccess" => (Use, &[CONTEXT]),
        "CtxDisablePeerAccess" => (ReleaseUntracked, &[CONTEXT]),
        "CtxSynchronize" => (Wait, &[]),

        "StreamCreate" | "StreamCreateWithPriority" => (Create(CuStream), &[Out]),
        "StreamDestroy" => (Release(CuStream), &[STREAM]),
        "StreamSynchronize" => (Wait, &[STREAM]),
        "StreamWaitEvent" => (Use, &[STREAM, EVENT]),
        "StreamQuery" | "StreamBeginCapture" | "StreamIsCapturing" | "StreamGetCaptureInfo"
        | "StreamGetCtx" | "StreamGetId" | "StreamGetFlags" | "StreamGetPriority" => (Use, &[STREAM]),
        "LaunchHostFunc" | "StreamAddCallback" => (Use, &[WORK, Function]),
        "StreamWaitValue32" | "StreamWaitValue64" | "StreamWriteValue32" | "StreamWriteValue64" => (Use, &[WORK, Address]),

        "EventCreate" | "IpcOpenEventHandle" => (Create(CuEvent), &[Out]),
        "EventDestroy" => (Release(CuEvent), &[EVENT]),
        "EventRecord" | "EventRecordWithFlags" => (Use, &[EVENT, STREAM]),
        "EventQuery" => (Use, &[EVENT]),
        "EventSynchronize" => (Wait, &[EVENT]),
        "EventElapsedTime" => (Use, &[X, EVENT, EVENT]),

        "ModuleLoad" | "ModuleLoadData" | "ModuleLoadDataEx" | "ModuleLoadFatBinary" => (Create(CuModule), &[Out]),
        "ModuleUnload" => (Release(CuModule), &[MODULE]),
        "ModuleGetFunction" => (Create(CuFunction), &[Out, MODULE]),
        "ModuleGetGlobal" => (Use, &[X, X, MODULE]),
        "LibraryLoadData" | "LibraryLoadFromFile" => (Create(CuLibrary), &[Out]),
        "LibraryUnload" => (Release(CuLibrary), &[LIBRARY]),
        "LibraryGetKernel" => (Create(CuKernel), &[Out, LIBRARY]),
        "KernelGetFunction" => (Create(CuFunction), &[Out, Handle(CuKernel)]),
        "FuncGetAttribute" => (Use, &[X, X, FUNCTION]),
        "FuncSetAttribute" | "FuncSetCacheConfig" => (Use, &[FUNCTION]),
        "LaunchKernel" | "LaunchCooperativeKernel" => (Launch, &[FUNCTION, X, X, X, X, X, X, X, WORK]),
        "LaunchKernelEx" => (CuLaunchEx, &[X, FUNCTION]),
        "GraphLaunch" => (Use, &[X, WORK]),

        "MemAlloc" | "MemAllocManaged" => (Create(CuMemory), &[Out, Bytes]),
        "MemAllocPitch" => (Create(CuMemory), &[Out]),
        "MemAllocAsync" => (Create(CuMemory), &[Out, Bytes, STREAM]),
        "MemAllocFromPoolAsync" => (Create(CuMemory), &[Out, Bytes, X, STREAM]),
        "MemFree" => (Release(CuMemory), &[Handle(CuMemory)]),
        "MemFreeAsync" => (Release(CuMemory), &[Handle(CuMemory), STREAM]),
        "MemAllocHost" | "MemHostAlloc" => (Create(CuHostMemory), &[Out, Bytes]),
        "MemFreeHost" => (Release(CuHostMemory), &[Handle(CuHostMemory)]),
        "ArrayCreate" | "Array3DCreate" => (Create(CuArray), &[Out]),
        "ArrayDestroy" => (Release(CuArray), &[Handle(CuArray)]),

        "GraphCreate" | "GraphClone" => (Create(CuGraph), &[Out]),
        "StreamEndCapture" => (Create(CuGraph), &[STREAM, Out]),
        "GraphDestroy" => (Release(CuGraph), &[Handle(CuGraph)]),
        "GraphInstantiate" | "GraphInstantiateWithFlags" | "GraphInstantiateWithParams" => (Create(CuGraphExec), &[Out]),
        "GraphExecDestroy" => (Release(CuGraphExec), &[Handle(CuGraphExec)]),
        "MemCreate" => (Create(CuPhysicalMemory), &[Out, Bytes]),
        "MemImportFromShareableHandle" | "MemRetainAllocationHandle" | "MulticastCreate" => (Create(CuPhysicalMemory), &[Out]),
        "MemRelease" => (Release(CuPhysicalMemory), &[Handle(CuPhysicalMemory)]),
        "MemAddressReserve" => (Create(CuAddressRange), &[Out]),
        "MemAddressFree" => (Release(CuAddressRange), &[Handle(CuAddressRange)]),
        "IpcOpenMemHandle" => (Create(CuIpcMemory), &[Out]),
        "IpcCloseMemHandle" => (Release(CuIpcMemory), &[Handle(CuIpcMemory)]),
        "TexObjectCreate" => (Create(CuTexture), &[Out]),
        "TexObjectDestroy" => (Release(CuTexture), &[Handle(CuTexture)]),
        "SurfObjectCreate" => (Create(CuSurface), &[Out]),
        "SurfObjectDestroy" => (Release(CuSurface), &[Handle(CuSurface)]),

        "MemcpyHtoD" | "MemsetD8" | "MemsetD16" | "MemsetD32" | "MemsetD2D8" | "MemsetD2D16" | "MemsetD2D32"
            => (Use, &[Address]),
        "MemcpyDtoH" => (Use, &[X, Address]),
        "MemcpyDtoD" => (Use, &[Address, Address]),
        "MemcpyHtoDAsync" | "MemsetD8Async" | "MemsetD16Async" | "MemsetD32Async" => (Use, &[Address, X, X, WORK]),
        "MemsetD2D8Async" | "MemsetD2D16Async" | "MemsetD2D32Async" => (Use, &[Address, X, X, X, X, WORK]),
        "MemcpyDtoHAsync" => (Use, &[X, Address, X, WORK]),
        "MemcpyDtoDAsync" => (Use, &[Address, Address, X, WORK]),
        // These take host addresses too, and the heap may have grown over a dead allocation.
        "MemcpyAsync" => (Use, &[X, X, X, WORK]),
        "Memcpy2DAsync" | "Memcpy3DAsync" | "Memcpy3DPeerAsync" => (Use, &[X, WORK]),
        "MemcpyPeerAsync" => (Use, &[Address, CONTEXT, Address, CONTEXT, X, WORK]),

        "CtxFromGreenCtx" | "GreenCtxCreate" | "GLCtxCreate" | "VDPAUCtxCreate" => (CreateUntracked(&[CuContext]), &[]),
        "GreenCtxStreamCreate" => (CreateUntracked(&[CuStream]), &[]),
        "LibraryGetModule" | "FuncGetModule" => (CreateUntracked(&[CuModule]), &[]),
        "ModuleEnumerateFunctions" | "LibraryEnumerateKernels" => (CreateUntracked(&[CuFunction, CuKernel]), &[]),
        "EventCreateFromEGLSync" => (CreateUntracked(&[CuEvent]), &[]),
        "MemMap" | "MemPoolImportPointer" | "ExternalMemoryGetMappedBuffer"
        | "GraphAddMemAllocNode" | "GraphAddNode" | "GraphicsResourceGetMappedPointer"
        | "GLMapBufferObject" | "GLMapBufferObjectAsync" => (CreateUntracked(&[CuMemory]), &[]),
        "ArrayGetPlane" | "MipmappedArrayGetLevel" | "GraphicsSubResourceGetMappedArray"
            => (CreateUntracked(&[CuArray]), &[]),
        "KernelGetLibrary" => (CreateUntracked(&[CuLibrary]), &[]),

        "MemHostUnregister" | "MemUnmap" | "MemPoolDestroy"
        | "MemPoolTrimTo" | "DeviceGraphMemTrim" | "MulticastUnbind" | "MipmappedArrayDestroy" | "LinkDestroy"
        | "GraphReleaseUserObject" | "UserObjectRelease" | "GreenCtxDestroy"
        | "TexRefDestroy" | "DestroyExternalMemory"
        | "DestroyExternalSemaphore" | "GraphicsUnregisterResource" | "GraphicsUnmapResources"
        | "GLUnregisterBufferObject" | "GLUnmapBufferObject" | "GLUnmapBufferObjectAsync"
        | "EGLStreamConsumerDisconnect" | "EGLStreamProducerDisconnect" | "EGLStreamConsumerReleaseFrame"
        | "LogicalEndpointDestroy" | "LogicalEndpointIdRelease" | "LogicalEndpointUnbind"
            => (ReleaseUntracked, &[]),
        _ => (Use, &[]),
    }
}
