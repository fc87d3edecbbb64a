// A cuBLAS handle in a function's static, as many libraries keep theirs, and a product in a graph.
#include <cublas_v2.h>

#include "protect.h"

struct Blas {
    cublasHandle_t handle;
    Blas() {
        if (cublasCreate(&handle)) exit(1);
    }
    ~Blas() { printf("destroyed with %d\n", int(cublasDestroy(handle))); }
};

int main() {
    protect_if_asked();
    static Blas blas;
    float host[4] = {1, 2, 3, 4}, one = 1, zero = 0, *in, *out;
    cudaStream_t stream;
    if (cudaMalloc(&in, sizeof host) || cudaMalloc(&out, sizeof host) || cudaStreamCreate(&stream)) return 1;
    cudaMemcpy(in, host, sizeof host, cudaMemcpyHostToDevice);
    cublasSetStream(blas.handle, stream);
    auto multiply = [&] { return cublasSgemm(blas.handle, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, in, 2, in, 2, &zero, out, 2); };
    if (multiply()) return 1;

    cudaGraph_t graph;
    cudaGraphExec_t ready;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    if (multiply() || cudaStreamEndCapture(stream, &graph) || cudaGraphInstantiate(&ready, graph, 0)) return 1;
    if (cudaGraphLaunch(ready, stream) || cudaStreamSynchronize(stream)) return 1;
    cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost);
    printf("%g %g %g %g\n", host[0], host[1], host[2], host[3]);
}
