// Programs on the CUDA runtime, which finds the driver by `cuGetProcAddress`. Usage: runtime graph|workers|reset|exits|printf
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <string>
#include <thread>

#include "protect.h"

__global__ void add_one(int *data) { atomicAdd(data, 1); }

static std::atomic<int> rounds;

// A graph that forks into a second stream, and has pool memory and a host function.
static int run_graph(int *data) {
    cudaStream_t first, second;
    cudaEvent_t forked, joined;
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    int *temporary, value = 0;
    if (cudaStreamCreate(&first) || cudaStreamCreate(&second) || cudaEventCreate(&forked) || cudaEventCreate(&joined)) return 1;
    cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
    cudaEventRecord(forked, first);
    cudaStreamWaitEvent(second, forked);
    add_one<<<1, 1, 0, second>>>(data);
    cudaEventRecord(joined, second);
    cudaMallocAsync(&temporary, sizeof value, first);
    add_one<<<1, 1, 0, first>>>(temporary);
    cudaFreeAsync(temporary, first);
    cudaStreamWaitEvent(first, joined);
    cudaLaunchHostFunc(first, [](void *) { rounds++; }, nullptr);
    if (cudaStreamEndCapture(first, &graph) || cudaGraphInstantiate(&ready, graph, 0)) return 1;
    for (int launch = 0; launch < 5; launch++) cudaGraphLaunch(ready, first);
    if (cudaStreamSynchronize(first) || cudaMemcpy(&value, data, sizeof value, cudaMemcpyDeviceToHost)) return 1;
    printf("%d kernels, %d host functions\n", value, rounds.load());
    return cudaGraphLaunch(ready, first);
}

// `main` returns while these are inside the runtime.
static int start_workers() {
    auto work = [] {
        for (;; rounds++) {
            int *own;
            if (cudaMalloc(&own, 1 << 20)) continue;
            add_one<<<1, 1>>>(own);
            cudaFree(own);
        }
    };
    for (int worker = 0; worker < 4; worker++) std::thread(work).detach();
    while (rounds < 20) std::this_thread::yield();
    return 0;
}

// Its destructor runs after `cudaDeviceReset`, and hands stale handles to the runtime.
static struct Cache {
    cudaStream_t stream = nullptr;
    int *data = nullptr;
    ~Cache() {
        if (!data) return;
        if (stream) cudaStreamSynchronize(stream), cudaStreamDestroy(stream);
        cudaError_t error = cudaFree(data);
        if (error && error != cudaErrorCudartUnloading) abort();
    }
} cache;

static int reset(int *data) {
    cache.data = data;
    if (cudaStreamCreate(&cache.stream) || cudaDeviceReset()) return 1;
    for (size_t size = 16; size < 40000; size += 16) memset(malloc(size), 0x41, size);
    return 0;
}

// Four workers meet an error at once, and each calls `exit`.
static int exit_from_workers() {
    static struct Pool {
        void *block;
        ~Pool() {
            if (cudaFree(block)) abort();
        }
    } pool;
    if (cudaMalloc(&pool.block, 4096)) return 1;
    auto work = [] {
        cudaFree(nullptr);
        for (rounds++; rounds < 4;) {}
        exit(0);
    };
    for (int worker = 0; worker < 3; worker++) std::thread(work).detach();
    return work(), 1;
}

__global__ void say() { printf("from the device\n"); }

int main(int argc, char **argv) {
    protect_if_asked();
    int *data;
    if (argc != 2 || cudaMalloc(&data, sizeof *data) || cudaMemset(data, 0, sizeof *data)) return 1;
    std::string name = argv[1];
    if (name == "graph") return run_graph(data);
    if (name == "reset") return reset(data);
    if (name == "exits") return exit_from_workers();
    if (name == "workers") return start_workers();
    say<<<1, 1>>>();
    // Nothing waits for the kernel, so only the driver can print its line.
    return usleep(200'000);
}
