// The few operations that the scenarios need, on CUDA's driver API. No toolkit is needed.
#pragma once
#include "must.h"

#define IS_CUDA

using Buffer = unsigned long long;
using Event = void *;

extern "C" {
int cuInit(unsigned);
int cuDriverGetVersion(int *);
int cuDeviceGetCount(int *);
int cuDevicePrimaryCtxRetain(void **, int);
int cuDevicePrimaryCtxRelease_v2(int);
int cuCtxSetCurrent(void *);
int cuStreamCreate(void **, unsigned);
int cuStreamDestroy_v2(void *);
int cuStreamSynchronize(void *);
int cuStreamBeginCapture_v2(void *, int);
int cuStreamEndCapture(void *, void **);
int cuModuleLoadData(void **, const void *);
int cuModuleUnload(void *);
int cuModuleGetFunction(void **, void *, const char *);
int cuMemAlloc_v2(Buffer *, size_t);
int cuMemFree_v2(Buffer);
int cuMemAllocAsync(Buffer *, size_t, void *);
int cuMemFreeAsync(Buffer, void *);
int cuMemHostAlloc(void **, size_t, unsigned);
int cuMemsetD8Async(Buffer, unsigned char, size_t, void *);
int cuMemcpyDtoHAsync_v2(void *, Buffer, size_t, void *);
int cuLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **);
int cuLaunchHostFunc(void *, void (*)(void *), void *);
int cuEventCreate(void **, unsigned);
int cuEventRecord(void *, void *);
int cuEventDestroy_v2(void *);
}

// The comment is the same kernel for the stand-in driver, which cannot run PTX.
constexpr char PTX[] = R"(
//standin extern "C" __global__ void add_one(int *data) { *data += 1; }
.version 7.0
.target sm_70
.address_size 64
.visible .entry add_one(.param .u64 data)
{
    .reg .b64 %address;
    ld.param.u64 %address, [data];
    red.add.u32 [%address], 1;
    ret;
}
)";

inline void *context, *stream, *module, *kernel;
inline Buffer argument;

inline int query() {
    int devices;
    return cuDeviceGetCount(&devices);
}

inline void join_context() { MUST(cuCtxSetCurrent(context)); }

inline void set_up() {
    MUST(cuInit(0));
    MUST(cuDevicePrimaryCtxRetain(&context, 0));
    join_context();
    MUST(cuStreamCreate(&stream, 0));
    MUST(cuModuleLoadData(&module, PTX));
    MUST(cuModuleGetFunction(&kernel, module, "add_one"));
}

inline int tear_down() {
    int error = cuModuleUnload(module);
    error |= cuStreamDestroy_v2(stream);
    return error | cuDevicePrimaryCtxRelease_v2(0);
}

inline Buffer allocate() {
    Buffer buffer = 0;
    cuMemAlloc_v2(&buffer, 64);
    cuMemsetD8Async(buffer, 0, 64, stream);
    cuStreamSynchronize(stream);
    return buffer;
}

inline int release(Buffer buffer) { return cuMemFree_v2(buffer); }
inline int release(Event event) { return cuEventDestroy_v2(event); }
inline int bind(Buffer buffer) { return argument = buffer, 0; }

inline int launch(void *function = kernel, Buffer buffer = argument) {
    void *arguments[] = {&buffer};
    return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr);
}

inline int start_read(Buffer buffer, int *value) { return cuMemcpyDtoHAsync_v2(value, buffer, sizeof *value, stream); }
inline int finish() { return cuStreamSynchronize(stream); }

inline Event mark() {
    Event event = nullptr;
    MUST(cuEventCreate(&event, 0));
    MUST(cuEventRecord(event, stream));
    return event;
}

inline void when_done(void (*callback)()) {
    auto run = [](void *function) { reinterpret_cast<void (*)()>(function)(); };
    MUST(cuLaunchHostFunc(stream, run, reinterpret_cast<void *>(callback)));
}

// Work that is added after this does not run before the process has ended.
inline void stall() {
    when_done([] { sleep(5); });
}

inline int forbidden_in_callback() { return query(); }

inline int allowed_in_callback() {
    int version;
    return cuDriverGetVersion(&version);
}

inline void make_other_kinds() {
    void *pinned;
    MUST(cuMemHostAlloc(&pinned, 64, 0));
}

inline void share_and_unshare(Buffer) {
    MUST(cuDevicePrimaryCtxRetain(&context, 0));
    MUST(cuDevicePrimaryCtxRelease_v2(0));
}

inline int workers() { return 4; }

// One round of a worker that keeps the driver busy. It ignores errors, as such workers tend to.
inline void churn() {
    void *own_module, *own_kernel;
    if (cuModuleLoadData(&own_module, PTX)) return;
    Buffer buffer = allocate();
    if (cuModuleGetFunction(&own_kernel, own_module, "add_one") == 0) launch(own_kernel, buffer);
    finish();
    release(buffer);
    cuModuleUnload(own_module);
}

// The first reference to the context goes before its children, while a second keeps it.
inline void parents_first() {
    set_up();
    MUST(cuDevicePrimaryCtxRetain(&context, 0));
    MUST(cuDevicePrimaryCtxRelease_v2(0));
    MUST(finish());
    MUST(tear_down());
}

inline int use_after_context() {
    set_up();
    MUST(cuDevicePrimaryCtxRelease_v2(0));
    return finish();
}
