// A plugin that brings the CUDA runtime with it, for `plugin_host.cpp`.
#include <cstdio>
#include <cstdlib>

static __device__ int launches;
static __global__ void count() { launches += 1; }
static cudaStream_t stream;

static void must(cudaError_t error) {
    if (error) fprintf(stderr, "%s\n", cudaGetErrorName(error)), abort();
}

extern "C" void open_session() {
    must(cudaStreamCreate(&stream));
    count<<<1, 1, 0, stream>>>();
    must(cudaStreamSynchronize(stream));
}

// It needs the file's kernel and variable, which the runtime unregisters at exit.
extern "C" void close_session() {
    int seen = 0;
    count<<<1, 1, 0, stream>>>();
    must(cudaMemcpyFromSymbol(&seen, launches, sizeof seen));
    must(cudaStreamDestroy(stream));
    printf("%d launches\n", seen);
}
