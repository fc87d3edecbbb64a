// CUDA C++ with a planted fault or none. Usage: runtime SCENARIO
// It prints what it holds at the end, on the device and pinned.
#include <cuda.h>
#include <thrust/device_vector.h>

#include <cstdio>
#include <string>
#include <vector>

#define MUST(call) \
    if (int error = (call)) std::exit(std::fprintf(stderr, "%s gave %d\n", #call, error))

constexpr size_t MIB = 1 << 20;

// Virtual memory, whose handle is released while it is mapped.
CUdeviceptr map(size_t bytes) {
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    MUST(cuMemCreate(&handle, bytes, &properties, 0));
    MUST(cuMemAddressReserve(&address, bytes, 0, 0, 0));
    MUST(cuMemMap(address, bytes, 0, handle, 0));
    MUST(cuMemRelease(handle));
    return address;
}

void allocate_every_kind() {
    void *memory;
    size_t pitch;
    cudaArray_t array;
    cudaMipmappedArray_t levels;
    auto format = cudaCreateChannelDesc<float4>();
    MUST(cudaMalloc(&memory, 512 * MIB));
    MUST(cudaMallocHost(&memory, 16 * MIB));
    MUST(cudaDeviceReset());

    MUST(cudaMalloc(&memory, 2 * MIB));
    MUST(cudaMallocAsync(&memory, 4 * MIB, 0));
    MUST(cudaFreeAsync(memory, 0));
    MUST(cudaMallocAsync(&memory, 32 * MIB, 0));
    MUST(cudaMallocManaged(&memory, 8 * MIB));
    MUST(cudaMallocPitch(&memory, &pitch, 1000, 2048));
    MUST(cudaMallocArray(&array, &format, 1024, 1024));
    MUST(cudaMallocMipmappedArray(&levels, &format, {1024, 1024, 0}, 2));
    MUST(cuMemUnmap(map(64 * MIB), 64 * MIB));
    map(128 * MIB);
    MUST(cudaMallocHost(&memory, MIB));
    MUST(cudaHostRegister(std::aligned_alloc(4096, 2 * MIB), 2 * MIB, 0));
    std::printf("{\"held\": %zu, \"pinned\": %zu}\n", (2 + 32 + 8 + 16 + 20 + 128) * MIB + pitch * 2048, 3 * MIB);
}

int main(int, char **arguments) {
    std::string scenario = arguments[1];
    if (scenario == "kinds") return allocate_every_kind(), 0;
    std::vector<thrust::device_vector<float>> weights(20);
    for (auto &layer : weights) layer.resize(MIB);
    for (int request = 0; request < 200; request++) {
        thrust::device_vector<float> answer = weights[request % 20];
        void *memory;
        if (scenario == "list") MUST(cudaMalloc(&memory, MIB));  // planted list
    }
    if (scenario == "too-much") thrust::device_vector<char> all(MIB * MIB);  // planted too-much
    std::printf("{}\n");
}
