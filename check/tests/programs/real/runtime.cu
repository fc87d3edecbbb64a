// Programs on the CUDA runtime, which finds the driver by `cuGetProcAddress`. Usage: runtime NAME [COUNT]
#include <cuda.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

#include "../must.h"

__global__ void add_one(int *data) { atomicAdd(data, 1); }
__global__ void nap(int milliseconds) { while (milliseconds--) __nanosleep(1000000); }

// A batch is shorter than the driver's queue, so this is the host's time, and not the device's.
constexpr int BATCH = 200;

template <typename Launch> static long time_batch(Launch launch) {
    auto began = std::chrono::steady_clock::now();
    for (int round = 0; round < BATCH; round++) launch();
    long time = (std::chrono::steady_clock::now() - began) / std::chrono::nanoseconds(BATCH);
    MUST(cudaDeviceSynchronize());
    return time;
}

static long median(std::vector<long> times) {
    std::sort(times.begin(), times.end());
    return times[times.size() / 2];
}

// A launch takes up to a tenth longer in one process than in the next. So it takes turns with a
// reference: the driver's own function, which lastcall does not see if it is found by its offset.
static void print_launch_time(int *data, int rounds) {
    link_map *driver;
    CUfunction kernel;
    MUST(!getenv("LAUNCH_OFFSET") || dlinfo(dlopen("libcuda.so.1", RTLD_NOW), RTLD_DI_LINKMAP, &driver));
    MUST(cudaGetFuncBySymbol(&kernel, (void *)add_one));
    auto unseen = (decltype(&cuLaunchKernel))(driver->l_addr + atol(getenv("LAUNCH_OFFSET")));
    void *arguments[] = {&data};
    std::vector<long> times, references;
    for (int batch = 0; batch <= rounds / BATCH; batch++) {
        times.push_back(time_batch([&] { add_one<<<1, 1>>>(data); }));
        references.push_back(time_batch([&] { MUST(unseen(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr)); }));
    }
    printf("ns %ld\nreference %ld\n", median(times), median(references));
}

int main(int argc, char **argv) {
    protect_if_asked();
    std::string name = argc > 1 ? argv[1] : "clean";
    int *data, value = 0;
    if (cudaMalloc(&data, sizeof value)) return 90;
    cudaMemset(data, 0, sizeof value);
    add_one<<<1, 1>>>(data);
    cudaMemcpy(&value, data, sizeof value, cudaMemcpyDeviceToHost);
    printf("result %d\n", value);

    if (name == "prints_launch_time") print_launch_time(data, argc > 2 ? std::stoi(argv[2]) : 1);
    if (name == "exits_with_busy_workers") {
        auto work = [] {
            for (int *own;; cudaFree(own)) {
                if (cudaMalloc(&own, 1 << 20) == cudaSuccess) add_one<<<1, 1>>>(own);
            }
        };
        for (int worker = 0; worker < 4; worker++) std::thread(work).detach();
        usleep(50000);
    }
    if (name != "leaks") cudaFree(data);
    if (name == "exits_with_work") nap<<<1, 1>>>(1000);
    if (name == "launches_released_argument") add_one<<<1, 1>>>(data);
    if (name == "releases_twice") cudaFree(data);
    if (name == "resets") cudaDeviceReset();
    if (name == "uses_pool") {
        cudaStream_t stream;
        cudaStreamCreate(&stream);
        for (int round = 0; round < 100; round++) {
            cudaMallocAsync(&data, 4096 << round % 3, stream);
            add_one<<<1, 1, 0, stream>>>(data);
            cudaFreeAsync(data, stream);
        }
        cudaStreamDestroy(stream);
        cudaDeviceSynchronize();
    }
    printf("error %d\n", cudaGetLastError());
}
