// A program that uses the same LLVM as its OpenCL driver, and leaves output in LLVM's own buffer.
// Usage: shares_llvm LIBRARY
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "../must.h"

static cl_context context;

static void build(void) {
    char text[64];
    const char *source = text;
    snprintf(text, sizeof text, "kernel void idle_%d() {}", getpid());
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    MUST(clBuildProgram(program, 0, NULL, "", NULL, NULL));
}

int main(int argc, char **argv) {
    protect_if_asked();
    void *llvm = dlopen(argv[1], RTLD_NOW);
    MUST(!llvm);
    atexit(build);
    // `llvm::outs().write(text, length)`
    void *stream = ((void *(*)(void))dlsym(llvm, "_ZN4llvm4outsEv"))();
    ((void (*)())dlsym(llvm, "_ZN4llvm11raw_ostream5writeEPKcm"))(stream, "through LLVM\n", 13L);

    cl_platform_id platform;
    cl_device_id device;
    MUST(clGetPlatformIDs(1, &platform, NULL));
    MUST(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    build();
}
