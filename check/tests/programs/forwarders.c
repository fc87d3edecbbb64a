// A library that exports its own OpenCL forwarders, as LightGBM's wheel does, and cleans up in an exit
// handler that it registers before its first call.
#define _GNU_SOURCE
#include "must.h"

#ifdef LIBRARY
typedef long Word;

#define FORWARD(name) \
    Word name(Word a, Word b, Word c, Word d, Word e, Word f) { \
        return ((Word(*)())dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), #name))(a, b, c, d, e, f); \
    }
FORWARD(clGetPlatformIDs)
FORWARD(clGetDeviceIDs)
FORWARD(clCreateContext)
FORWARD(clCreateCommandQueue)
FORWARD(clCreateProgramWithSource)
FORWARD(clBuildProgram)
FORWARD(clFinish)
FORWARD(clReleaseProgram)
FORWARD(clReleaseCommandQueue)
FORWARD(clReleaseContext)

static Word platform, device, context, queue, program;

static void clean_up(void) {
    MUST(clFinish(queue, 0, 0, 0, 0, 0));
    MUST(clReleaseProgram(program, 0, 0, 0, 0, 0));
    MUST(clReleaseCommandQueue(queue, 0, 0, 0, 0, 0));
    MUST(clReleaseContext(context, 0, 0, 0, 0, 0));
    puts("cleaned up");
}

void work(void) {
    const char *source = "kernel void idle() {}";
    atexit(clean_up);
    MUST(clGetPlatformIDs(1, (Word)&platform, 0, 0, 0, 0));
    MUST(clGetDeviceIDs(platform, 0xffffffff, 1, (Word)&device, 0, 0));
    context = clCreateContext(0, 1, (Word)&device, 0, 0, 0);
    queue = clCreateCommandQueue(context, device, 0, 0, 0, 0);
    program = clCreateProgramWithSource(context, 1, (Word)&source, 0, 0, 0);
    MUST(clBuildProgram(program, 1, (Word)&device, 0, 0, 0));
}
#else
void work(void);

int main(void) { protect_if_asked(), work(); }
#endif
