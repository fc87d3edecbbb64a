// A global that owns a stream and memory of the CUDA runtime, and a worker that outlives `main`.
//
// With plain destructors the global would be released after the runtime has ended ("driver shutting
// down"), and under the worker. Here the exit guard stops the worker and releases in order before that.
#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <lastcall.hpp>
#include <thread>

constexpr size_t bytes = 1 << 20;

static void check(cudaError_t error) {
    if (error == cudaSuccess) return;
    std::fprintf(stderr, "%s\n", cudaGetErrorString(error));
    std::exit(1);
}

static struct Engine {
    lastcall::Runtime runtime;
    lastcall::Object<int> device;
    lastcall::Object<cudaStream_t> stream;
    lastcall::Object<void *> memory;

    void open(int ordinal) {
        check(cudaSetDevice(ordinal));
        // CUDA has just registered its exit handlers, and the guard must run before them.
        lastcall_rearm_guard();
        // Releases run on a thread of the library, where this selects the device first.
        device = runtime.add_context<cudaSetDevice>(ordinal, "device");

        cudaStream_t raw_stream;
        check(cudaStreamCreate(&raw_stream));
        stream = runtime.add<cudaStreamDestroy, cudaStreamSynchronize>(raw_stream, "stream", {device.id()});
        void *raw_memory;
        check(cudaMalloc(&raw_memory, bytes));
        memory = runtime.add<cudaFree>(raw_memory, "memory", {stream.id()});
    }
} engine;

static std::atomic<int> rounds;

// The worker keeps ids, which stay safe to use after the global's destructor has run.
static void work(int ordinal, lastcall_id memory, cudaStream_t stream) {
    // A pass on the memory covers its ancestors too.
    while (lastcall::Pass<> pass{memory}) {
        check(cudaSetDevice(ordinal));
        check(cudaMemsetAsync(pass.get(), 7, bytes, stream));
        check(cudaStreamSynchronize(stream));
        rounds++;
    }
}

int main() {
    engine.open(0);
    std::thread(work, 0, engine.memory.id(), engine.stream.enter().get()).detach();
    while (rounds < 100) std::this_thread::yield();

    unsigned char first = 0;
    if (auto memory = engine.memory.enter()) check(cudaMemcpy(&first, memory.get(), 1, cudaMemcpyDeviceToHost));
    std::printf("%d\n", first);
}
