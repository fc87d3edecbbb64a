// Sound programs on the corners of CUDA's driver API. Usage: driver_api NAME
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "must.h"

// The driver is found at run time, so that the same program suits `small_cuda.c` and a card.
#define FIND(name) ((int (*)())dlsym(driver, #name))

static void *driver, *context;
static int closes_late;

// PyCUDA ends its contexts like this.
static void detaches(void) {
    MUST(FIND(cuCtxDetach)(context));
    for (size_t size = 16; size < 40000; size += 16) memset(malloc(size), 0x41, size);
}

// A side stream joins the capture, and is destroyed before the capture ends.
static void destroys_stream_in_capture(void) {
    void *memory, *origin, *side, *event, *graph;
    MUST(FIND(cuMemAlloc_v2)(&memory, 64L));
    MUST(FIND(cuStreamCreate)(&origin, 1));
    MUST(FIND(cuStreamCreate)(&side, 1));
    MUST(FIND(cuEventCreate)(&event, 2));
    MUST(FIND(cuStreamBeginCapture_v2)(origin, 0));
    MUST(FIND(cuEventRecord)(event, origin));
    MUST(FIND(cuStreamWaitEvent)(side, event, 0));
    MUST(FIND(cuMemsetD8Async)(memory, 0, 64L, side));
    MUST(FIND(cuEventRecord)(event, side));
    MUST(FIND(cuStreamWaitEvent)(origin, event, 0));
    MUST(FIND(cuStreamDestroy_v2)(side));
    MUST(FIND(cuStreamEndCapture)(origin, &graph));
    MUST(FIND(cuGraphDestroy)(graph));
    MUST(FIND(cuEventDestroy_v2)(event));
    MUST(FIND(cuStreamDestroy_v2)(origin));
    MUST(FIND(cuMemFree_v2)(memory));
    MUST(FIND(cuCtxDestroy_v2)(context));
}

// Nothing is mapped beyond the caller's frame, as at the root of a fiber's stack.
static void calls_at_the_top_of_a_stack(void) {
    enum { SIZE = 1 << 20, PAGE = 1 << 16 };
    char *stack = mmap(NULL, SIZE + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(mprotect(stack + SIZE, PAGE, PROT_NONE));
    int devices = 0, *argument = &devices;
    void *function = FIND(cuDeviceGetCount), *top = stack + SIZE;
#ifdef __aarch64__
    register int *first __asm__("x0") = argument;
    __asm__ volatile("mov x20, sp; mov sp, %1; blr %2; mov sp, x20"
                     : "+r"(first)
                     : "r"(top), "r"(function)
                     : "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15",
                       "x16", "x17", "x18", "x20", "x30", "memory");
#else
    __asm__ volatile("xchg %%rbx, %%rsp; call *%%rax; xchg %%rbx, %%rsp"
                     : "+a"(function), "+D"(argument), "+b"(top)
                     :
                     : "rcx", "rdx", "rsi", "r8", "r9", "r10", "r11", "memory");
#endif
    MUST(devices < 1);
    MUST(FIND(cuCtxDestroy_v2)(context));
}

static void calls_wide_functions(void) {
#define FIFTEEN 1L, 2L, 3L, 4L, 5L, 6L, 7L, 8L, 9L, 10L, 11L, 12L, 13L, 14L, 15L
    printf("%d %d\n", FIND(cuTensorMapEncodeIm2col)(FIFTEEN), FIND(cuInNoHeaderYet)(FIFTEEN, 16L, 17L, 18L, 19L, 20L));
    MUST(FIND(cuCtxDestroy_v2)(context));
}

static void has_a_driver_thread(void) {
    MUST(FIND(cuProfilerStart)());
    MUST(FIND(cuCtxDestroy_v2)(context));
}

// As UCX empties its cache of mappings.
__attribute__((destructor)) static void close_mapping(void) {
    if (!closes_late) return;
    int pushed = FIND(cuCtxPushCurrent_v2)(context);
    printf("push %d, close %d\n", pushed, FIND(cuIpcCloseMemHandle)(1L));
}

static void closes_mapping_late(void) { closes_late = 1; }

int main(int argc, char **argv) {
    protect_if_asked();
    MUST(argc != 2 || !(driver = dlopen("libcuda.so.1", RTLD_NOW)));
    MUST(FIND(cuInit)(0));
    MUST(FIND(cuCtxCreate_v2)(&context, 0, 0));
#define CASE(name) \
    if (strcmp(argv[1], #name) == 0) return name(), 0
    CASE(detaches);
    CASE(destroys_stream_in_capture);
    CASE(calls_at_the_top_of_a_stack);
    CASE(calls_wide_functions);
    CASE(has_a_driver_thread);
    CASE(closes_mapping_late);
    return 2;
}
