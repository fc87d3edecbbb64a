// The stage's device, on CUDA's driver API. No toolkit is needed.
#pragma once

using Address = unsigned long long;

extern "C" {
int cuInit(unsigned);
int cuDevicePrimaryCtxRetain(void **, int);
int cuDevicePrimaryCtxRelease_v2(int);
int cuCtxSetCurrent(void *);
int cuStreamCreate(void **, unsigned);
int cuStreamDestroy_v2(void *);
int cuStreamSynchronize(void *);
int cuModuleLoadData(void **, const void *);
int cuModuleUnload(void *);
int cuModuleGetFunction(void **, void *, const char *);
int cuMemAlloc_v2(Address *, size_t);
int cuMemFree_v2(Address);
int cuMemsetD8Async(Address, unsigned char, size_t, void *);
int cuMemcpyDtoHAsync_v2(void *, Address, size_t, void *);
int cuLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **);
int cuLaunchHostFunc(void *, void (*)(void *), void *);
}

// The comment is the same kernel for the tests' stand-in driver, which cannot run PTX.
constexpr char PTX[] = R"(
//standin extern "C" __global__ void add(volatile int *counter, unsigned turns) { for (unsigned turn = 0; turn < turns; turn++) counter[1] = turn; counter[0] += 1; }
.version 7.0
.target sm_70
.address_size 64
.visible .entry add(.param .u64 counter, .param .u32 turns)
{
    .reg .b64 %counter;
    .reg .b32 %left;
    .reg .pred %done;
    ld.param.u64 %counter, [counter];
    ld.param.u32 %left, [turns];
again:
    setp.eq.u32 %done, %left, 0;
    @%done bra end;
    st.volatile.u32 [%counter + 4], %left;
    sub.u32 %left, %left, 1;
    bra again;
end:
    red.add.u32 [%counter], 1;
    ret;
}
)";

static void *context, *module, *kernel;

struct Job {
    void *stream;
    Address counter;
    int expected;
};

static int open_device() {
    TRY(cuInit(0));
    TRY(cuDevicePrimaryCtxRetain(&context, 0));
    TRY(cuCtxSetCurrent(context));
    TRY(cuModuleLoadData(&module, PTX));
    return cuModuleGetFunction(&kernel, module, "add");
}

static int close_device() { return cuModuleUnload(module) | cuDevicePrimaryCtxRelease_v2(0); }

static int make(Job &job) {
    TRY(cuDevicePrimaryCtxRetain(&context, 0));
    TRY(cuStreamCreate(&job.stream, 1));
    TRY(cuMemAlloc_v2(&job.counter, 8));
    return cuMemsetD8Async(job.counter, 0, 8, job.stream) | cuStreamSynchronize(job.stream);
}

static int release(Job &job) {
    TRY(cuCtxSetCurrent(context));
    TRY(cuStreamDestroy_v2(job.stream));
    TRY(cuMemFree_v2(job.counter));
    return cuDevicePrimaryCtxRelease_v2(0);
}

static int launch(Job &job, unsigned turns) {
    void *arguments[] = {&job.counter, &turns};
    TRY(cuCtxSetCurrent(context));
    return cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, job.stream, arguments, nullptr);
}

static int read_counter(Job &job, int &value) {
    TRY(cuMemcpyDtoHAsync_v2(&value, job.counter, sizeof value, job.stream));
    return cuStreamSynchronize(job.stream);
}

static int when_done(Job &job, void (*callback)()) {
    auto run = [](void *function) { reinterpret_cast<void (*)()>(function)(); };
    return cuLaunchHostFunc(job.stream, run, reinterpret_cast<void *>(callback));
}

static int allocate(Job &) {
    Address buffer;
    TRY(cuCtxSetCurrent(context));
    TRY(cuMemAlloc_v2(&buffer, 4096));
    return cuMemFree_v2(buffer);
}

static int build(Job &, unsigned) {
    void *built;
    TRY(cuCtxSetCurrent(context));
    TRY(cuModuleLoadData(&built, PTX));
    return cuModuleUnload(built);
}
