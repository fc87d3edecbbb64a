// The stage's device, on the CUDA runtime.
#pragma once

static __global__ void add(volatile int *counter, unsigned turns) {
    for (unsigned turn = 0; turn < turns; turn++) counter[1] = turn;
    counter[0] += 1;
}

struct Job {
    cudaStream_t stream;
    int *counter;
    int expected;
};

static int open_device() { return cudaFree(nullptr); }
static int close_device() { return cudaDeviceSynchronize(); }

static int make(Job &job) {
    TRY(cudaStreamCreateWithFlags(&job.stream, cudaStreamNonBlocking));
    TRY(cudaMalloc(&job.counter, 8));
    return cudaMemsetAsync(job.counter, 0, 8, job.stream) | cudaStreamSynchronize(job.stream);
}

static int release(Job &job) {
    TRY(cudaStreamDestroy(job.stream));
    return cudaFree(job.counter);
}

static int launch(Job &job, unsigned turns) {
    add<<<1, 1, 0, job.stream>>>(job.counter, turns);
    return cudaGetLastError();
}

static int read_counter(Job &job, int &value) {
    TRY(cudaMemcpyAsync(&value, job.counter, sizeof value, cudaMemcpyDeviceToHost, job.stream));
    return cudaStreamSynchronize(job.stream);
}

static int when_done(Job &job, void (*callback)()) {
    auto run = [](void *function) { reinterpret_cast<void (*)()>(function)(); };
    return cudaLaunchHostFunc(job.stream, run, reinterpret_cast<void *>(callback));
}

static int allocate(Job &) {
    void *buffer;
    TRY(cudaMalloc(&buffer, 4096));
    return cudaFree(buffer);
}

static int build(Job &, unsigned) {
    cudaFuncAttributes attributes;
    return cudaFuncGetAttributes(&attributes, add);
}
