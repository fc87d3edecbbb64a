// `main` returns while a worker is inside one of CUDA's libraries. Usage: library_worker cublas|cufft|nvrtc
#include <cublas_v2.h>
#include <cufft.h>
#include <nvrtc.h>
#include <unistd.h>

#include <atomic>
#include <string>
#include <thread>

#include "protect.h"

// As any large program's destructors do, this gives the worker time to meet the library's end.
static struct Slow {
    ~Slow() { usleep(50'000); }
} slow;

static float *matrices() {
    static float *data;
    if (!data && cudaMalloc(&data, 1 << 20)) abort();
    return data;
}

static int multiply() {
    cublasHandle_t blas;
    float one = 1, *data = matrices();
    return cublasCreate(&blas) || cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, 64, 64, 64, &one, data, 64, data, 64, &one, data + 4096, 64) ||
           cublasDestroy(blas);
}

static int transform() {
    cufftHandle plan;
    auto data = reinterpret_cast<cufftComplex *>(matrices());
    return cufftPlan1d(&plan, 256, CUFFT_C2C, 1) || cufftExecC2C(plan, data, data, CUFFT_FORWARD) || cufftDestroy(plan);
}

// This starts no driver.
static int compile() {
    nvrtcProgram program;
    return nvrtcCreateProgram(&program, "__global__ void wave(float *x) { *x = sinf(*x); }", "wave.cu", 0, nullptr, nullptr) ||
           nvrtcCompileProgram(program, 0, nullptr) || nvrtcDestroyProgram(&program);
}

int main(int, char **arguments) {
    protect_if_asked();
    std::string name = arguments[1];
    static std::atomic<int> rounds;
    std::thread([round = name == "cublas" ? multiply : name == "cufft" ? transform : compile] {
        for (;; rounds++)
            if (round()) abort();
    }).detach();
    while (rounds < 3) usleep(1000);
}
