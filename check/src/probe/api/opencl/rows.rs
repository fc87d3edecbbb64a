//! The OpenCL functions, up to version 3.0.

use super::kinds::*;
use crate::probe::model::Arg::{
    Blocking, Bytes, EventOut, Handle, Handles, Out, Status, Symbol, Work,
};
use crate::probe::model::Effect::*;
use crate::probe::model::{Arg, Callback, Name, Returns, Row, Signature, When, rows};

pub const EVENT_OUT: Arg = EventOut(&EVENT);
const WAIT_LIST: Arg = Handles(&EVENT);
const BUILT: Arg = callback(When::Built, 1);
const DESTROYED: Arg = callback(When::Destroyed, 1);

const fn callback(when: When, data_position: usize) -> Arg {
    Arg::Callback(Callback { when, data_position })
}

pub fn describe(name: Name) -> Signature {
    let text = name.text;
    let row = Row::find(ROWS, text).or_else(|| Row::find_by_prefix(EXTENSIONS, text));
    let pointers = ["clCreate", "clImport", "clClone", "clLink", "clEnqueueMap", "clGetExtension"];
    let fills_array = ["clCreateSubDevices", "clCreateKernelsInProgram"];
    let starts_with_any =
        |prefixes: &[&str]| prefixes.iter().any(|prefix| text.starts_with(prefix));
    let allocates = text.contains("Alloc") && !text.contains("Info");
    let returns = if starts_with_any(&pointers) && !starts_with_any(&fills_array) || allocates {
        Returns::Pointer
    } else if text.starts_with("clSVMFree") {
        Returns::Nothing
    } else {
        Returns::Status
    };
    Signature::new(&API, name, row, returns)
}

/// The functions that have no row, by the start of their names.
static EXTENSIONS: &[Row] = rows! {
    clEnqueue(queue: Work(&QUEUE)) => CreateUntracked(&[&EVENT]);
    clCreate | clImport() => CreateUntracked(&[&QUEUE, &PROGRAM, &MEMORY, &EVENT]);
};

static ROWS: &[Row] = rows! {
    clGetExtensionFunctionAddress(symbol: Symbol) => Lookup { needs_driver: true };
    clGetExtensionFunctionAddressForPlatform(platform, symbol: Symbol) => Lookup { needs_driver: true };

    clCreateContext(properties, count, devices, on_error, data, status: Status) => Create(&CONTEXT);
    clCreateContextFromType(properties, device_type, on_error, data, status: Status) => Create(&CONTEXT);
    clCreateCommandQueue | clCreateCommandQueueWithProperties | clCreateCommandQueueWithPropertiesKHR(
        context: Handle(&CONTEXT), device, properties, status: Status
    ) => Create(&QUEUE);
    clCreateBuffer(context: Handle(&CONTEXT), flags, size: Bytes, host, status: Status) => Create(&MEMORY);
    clCreateBufferWithProperties(
        context: Handle(&CONTEXT), properties, flags, size: Bytes, host, status: Status
    ) => Create(&MEMORY);
    clCreateSubBuffer(buffer: Handle(&MEMORY), flags, part_type, part, status: Status) => Create(&MEMORY);
    clCreateImage(context: Handle(&CONTEXT), flags, format, description, host, status: Status) => Create(&MEMORY);
    clCreateImageWithProperties(
        context: Handle(&CONTEXT), properties, flags, format, description, host, status: Status
    ) => Create(&MEMORY);
    clCreateImage2D(
        context: Handle(&CONTEXT), flags, format, width, height, row_pitch, host, status: Status
    ) => Create(&MEMORY);
    clCreateImage3D(
        context: Handle(&CONTEXT), flags, format, width, height, depth, row_pitch, slice_pitch, host, status: Status
    ) => Create(&MEMORY);
    clCreatePipe(context: Handle(&CONTEXT), flags, packet_size, packets, properties, status: Status) => Create(&MEMORY);
    clCreateFromGLTexture | clCreateFromGLTexture2D | clCreateFromGLTexture3D(
        context: Handle(&CONTEXT), flags, target, level, texture, status: Status
    ) => Create(&MEMORY);
    clCreateFromGLBuffer | clCreateFromGLRenderbuffer(
        context: Handle(&CONTEXT), flags, buffer, status: Status
    ) => Create(&MEMORY);
    clCreateSampler(context: Handle(&CONTEXT), is_normalized, addressing, filter, status: Status) => Create(&SAMPLER);
    clCreateSamplerWithProperties(context: Handle(&CONTEXT), properties, status: Status) => Create(&SAMPLER);
    clCreateProgramWithSource(context: Handle(&CONTEXT), count, texts, lengths, status: Status) => Create(&PROGRAM);
    clCreateProgramWithBuiltInKernels(
        context: Handle(&CONTEXT), count, devices, names, status: Status
    ) => Create(&PROGRAM);
    clCreateProgramWithBinary(
        context: Handle(&CONTEXT), count, devices, lengths, binaries, statuses, status: Status
    ) => Create(&PROGRAM);
    clCreateProgramWithIL | clCreateProgramWithILKHR(
        context: Handle(&CONTEXT), code, length, status: Status
    ) => Create(&PROGRAM);
    clLinkProgram(
        context: Handle(&CONTEXT), device_count, devices, options, count, programs: Handles(&PROGRAM),
        function: BUILT, data, status: Status
    ) => Create(&PROGRAM);
    clCreateKernel(program: Handle(&PROGRAM), name, status: Status) => Create(&KERNEL);
    clCreateKernelsInProgram(program: Handle(&PROGRAM), room, kernels: Out, count) => Create(&KERNEL);
    clCloneKernel(kernel: Handle(&KERNEL), status: Status) => Create(&KERNEL);
    clCreateUserEvent(context: Handle(&CONTEXT), status: Status) => Create(&EVENT);
    clCreateSubDevices | clCreateSubDevicesEXT();

    clRetainContext(context: Handle(&CONTEXT)) => Retain(&CONTEXT);
    clReleaseContext(context: Handle(&CONTEXT)) => Release(&CONTEXT);
    clRetainCommandQueue(queue: Handle(&QUEUE)) => Retain(&QUEUE);
    clReleaseCommandQueue(queue: Handle(&QUEUE)) => Release(&QUEUE);
    clRetainMemObject(memory: Handle(&MEMORY)) => Retain(&MEMORY);
    clReleaseMemObject(memory: Handle(&MEMORY)) => Release(&MEMORY);
    clRetainSampler(sampler: Handle(&SAMPLER)) => Retain(&SAMPLER);
    clReleaseSampler(sampler: Handle(&SAMPLER)) => Release(&SAMPLER);
    clRetainProgram(program: Handle(&PROGRAM)) => Retain(&PROGRAM);
    clReleaseProgram(program: Handle(&PROGRAM)) => Release(&PROGRAM);
    clRetainKernel(kernel: Handle(&KERNEL)) => Retain(&KERNEL);
    clReleaseKernel(kernel: Handle(&KERNEL)) => Release(&KERNEL);
    clRetainEvent(event: Handle(&EVENT)) => Retain(&EVENT);
    clReleaseEvent(event: Handle(&EVENT)) => Release(&EVENT);
    clReleaseDevice | clReleaseDeviceEXT | clReleaseCommandBufferKHR | clReleaseSemaphoreKHR
        | clReleaseAcceleratorINTEL | clUnloadCompiler | clUnloadPlatformCompiler() => ReleaseUntracked;

    clSVMAlloc | clSVMAllocARM(context: Handle(&CONTEXT), flags, size: Bytes) => Create(&SHARED_MEMORY);
    clHostMemAllocINTEL(
        context: Handle(&CONTEXT), properties, size: Bytes, alignment, status: Status
    ) => Create(&SHARED_MEMORY);
    clDeviceMemAllocINTEL | clSharedMemAllocINTEL(
        context: Handle(&CONTEXT), device, properties, size: Bytes, alignment, status: Status
    ) => Create(&SHARED_MEMORY);
    clSVMFree | clSVMFreeARM | clMemFreeINTEL | clMemBlockingFreeINTEL(
        context: Handle(&CONTEXT), address: Handle(&SHARED_MEMORY)
    ) => Release(&SHARED_MEMORY);

    // Any of these may hand out an object's parent.
    clGetCommandQueueInfo(queue: Handle(&QUEUE), query, size, value) => Query;
    clGetMemObjectInfo | clGetImageInfo | clGetPipeInfo(memory: Handle(&MEMORY), query, size, value) => Query;
    clGetSamplerInfo(sampler: Handle(&SAMPLER), query, size, value) => Query;
    clGetProgramInfo(program: Handle(&PROGRAM), query, size, value) => Query;
    clGetKernelInfo(kernel: Handle(&KERNEL), query, size, value) => Query;
    clGetEventInfo(event: Handle(&EVENT), query, size, value) => Query;

    clGetContextInfo | clGetSupportedImageFormats(context: Handle(&CONTEXT));
    clGetProgramBuildInfo | clSetProgramSpecializationConstant(program: Handle(&PROGRAM));
    clGetKernelArgInfo | clGetKernelWorkGroupInfo | clGetKernelSubGroupInfo
        | clSetKernelExecInfo(kernel: Handle(&KERNEL));
    clGetEventProfilingInfo | clSetUserEventStatus(event: Handle(&EVENT));
    clBuildProgram(program: Handle(&PROGRAM), device_count, devices, options, function: BUILT);
    clCompileProgram(
        program: Handle(&PROGRAM), device_count, devices, options, count, headers: Handles(&PROGRAM), names,
        function: BUILT
    );
    clSetKernelArg(kernel: Handle(&KERNEL), index, size, value) => SetArgument;
    clSetKernelArgSVMPointer | clSetKernelArgMemPointerINTEL
        | clSetKernelArgDevicePointerEXT(kernel: Handle(&KERNEL), index);
    clSetEventCallback(event: Handle(&EVENT), state, function: callback(When::AfterWork, 2));
    clSetMemObjectDestructorCallback(memory: Handle(&MEMORY), function: DESTROYED);
    clSetContextDestructorCallback(context: Handle(&CONTEXT), function: DESTROYED);
    clSetProgramReleaseCallback(program: Handle(&PROGRAM), function: DESTROYED);

    clFlush | clEnqueueBarrier(queue: Handle(&QUEUE));
    clFinish(queue: Handle(&QUEUE)) => Wait;
    clWaitForEvents(waits, wait_list: WAIT_LIST) => Wait;
    clEnqueueWaitForEvents(queue: Handle(&QUEUE), waits, wait_list: WAIT_LIST);
    clEnqueueMarker(queue: Work(&QUEUE), event: EVENT_OUT);
    // Its queues are optional, and otherwise those that it was recorded for.
    clEnqueueCommandBufferKHR() => CreateUntracked(&[&EVENT]);

    clEnqueueNDRangeKernel(
        queue: Work(&QUEUE), kernel: Handle(&KERNEL), dimensions, offset, global_size, local_size,
        waits, wait_list: WAIT_LIST, event: EVENT_OUT
    ) => Launch;
    clEnqueueTask(
        queue: Work(&QUEUE), kernel: Handle(&KERNEL), waits, wait_list: WAIT_LIST, event: EVENT_OUT
    ) => Launch;
    clEnqueueNativeKernel(
        queue: Work(&QUEUE), function, arguments, size, count, memories: Handles(&MEMORY), places,
        waits, wait_list: WAIT_LIST, event: EVENT_OUT
    );
    clEnqueueReadBuffer | clEnqueueWriteBuffer(
        queue: Work(&QUEUE), memory: Handle(&MEMORY), blocking: Blocking, offset, size, host,
        waits, wait_list: WAIT_LIST, event: EVENT_OUT
    );
    clEnqueueReadBufferRect | clEnqueueWriteBufferRect(
        queue: Work(&QUEUE), memory: Handle(&MEMORY), blocking: Blocking,
        origin, host_origin, region, row_pitch, slice_pitch, host_row_pitch, host_slice_pitch, host,
        waits, wait_list: WAIT_LIST, event: EVENT_OUT
    );
    clEnqueueReadImage | clEnqueueWriteImage(
        queue: Work(&QUEUE), memory: Handle(&MEMORY), blocking: Blocking,
        origin, region, row_pitch, slice_pitch, host,
        waits, wait_list: WAIT_LIST, event: EVENT_OUT
    );
    clEnqueueCopyBuffer | clEnqueueCopyImage | clEnqueueCopyBufferToImage(
        queue: Work(&QUEUE), from: Handle(&MEMORY), to: Handle(&MEMORY), from_start, to_start, extent,
        waits, wait_list: WAIT_LIST, event: EVENT_OUT
    );
    clEnqueueCopyImageToBuffer(
        queue: Work(&QUEUE), from: Handle(&MEMORY), to: Handle(&MEMORY), origin, region, offset,
        waits, wait_list: WAIT_LIST, event: EVENT_OUT
    );
    clEnqueueCopyBufferRect(
        queue: Work(&QUEUE), from: Handle(&MEMORY), to: Handle(&MEMORY), from_origin, to_origin, region,
        from_row_pitch, from_slice_pitch, to_row_pitch, to_slice_pitch,
        waits, wait_list: WAIT_LIST, event: EVENT_OUT
    );
    clEnqueueFillBuffer(
        queue: Work(&QUEUE), memory: Handle(&MEMORY), pattern, pattern_size, offset, size,
        waits, wait_list: WAIT_LIST, event: EVENT_OUT
    );
    clEnqueueFillImage(
        queue: Work(&QUEUE), memory: Handle(&MEMORY), color, origin, region,
        waits, wait_list: WAIT_LIST, event: EVENT_OUT
    );
    clEnqueueMapBuffer(
        queue: Work(&QUEUE), memory: Handle(&MEMORY), blocking: Blocking, flags, offset, size,
        waits, wait_list: WAIT_LIST, event: EVENT_OUT, status: Status
    );
    clEnqueueMapImage(
        queue: Work(&QUEUE), memory: Handle(&MEMORY), blocking: Blocking,
        flags, origin, region, row_pitch, slice_pitch,
        waits, wait_list: WAIT_LIST, event: EVENT_OUT, status: Status
    );
    clEnqueueUnmapMemObject(
        queue: Work(&QUEUE), memory: Handle(&MEMORY), host, waits, wait_list: WAIT_LIST, event: EVENT_OUT
    );
    clEnqueueMigrateMemObjects(
        queue: Work(&QUEUE), count, memories: Handles(&MEMORY), flags, waits, wait_list: WAIT_LIST, event: EVENT_OUT
    );
    clEnqueueAcquireGLObjects | clEnqueueReleaseGLObjects(
        queue: Work(&QUEUE), count, memories: Handles(&MEMORY), waits, wait_list: WAIT_LIST, event: EVENT_OUT
    );
    clEnqueueMarkerWithWaitList | clEnqueueBarrierWithWaitList(
        queue: Work(&QUEUE), waits, wait_list: WAIT_LIST, event: EVENT_OUT
    );
    clEnqueueSVMMemcpy | clEnqueueMemcpyINTEL(
        queue: Work(&QUEUE), blocking: Blocking, to, from, size, waits, wait_list: WAIT_LIST, event: EVENT_OUT
    );
    clEnqueueSVMMap(
        queue: Work(&QUEUE), blocking: Blocking, flags, address, size, waits, wait_list: WAIT_LIST, event: EVENT_OUT
    );
    clEnqueueSVMUnmap(queue: Work(&QUEUE), address, waits, wait_list: WAIT_LIST, event: EVENT_OUT);
    clEnqueueSVMFree | clEnqueueSVMFreeARM(
        queue: Work(&QUEUE), count, addresses, function: callback(When::AfterWork, 3), data,
        waits, wait_list: WAIT_LIST, event: EVENT_OUT
    );
    clEnqueueSVMMemFill | clEnqueueMemFillINTEL(
        queue: Work(&QUEUE), address, pattern, pattern_size, size, waits, wait_list: WAIT_LIST, event: EVENT_OUT
    );
    clEnqueueSVMMigrateMem(
        queue: Work(&QUEUE), count, addresses, sizes, flags, waits, wait_list: WAIT_LIST, event: EVENT_OUT
    );
};
