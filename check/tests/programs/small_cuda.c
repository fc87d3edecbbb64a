// A libcuda in plain C, for what the stand-in lacks: contexts of one's own, a capture that spans
// streams, IPC, graphs, and very wide functions. It runs no work, and needs nothing but an old libc.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { DEINITIALIZED = 4, NOT_INITIALIZED = 3, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901 };

static int state = NOT_INITIALIZED, is_capturing, is_spoiled;
static __thread int *current;

static void exit_handler(void) { state = DEINITIALIZED; }
static int make(void **handle) { return *handle = calloc(1, sizeof(int)), state; }

// The real driver reads freed memory.
static int use(int *context) {
    if (context && *context) abort();
    return state;
}

int cuInit(void) { return state = 0, atexit(exit_handler); }
int cuDeviceGetCount(int *count) { return *count = 1, state; }

// A thread that calls the driver's own exports, by their symbols, until an exit handler joins it.
static pthread_t own_thread;

static void *poll_until_the_end(void *unused) {
    int count;
    while (((int (*)(int *))dlsym(RTLD_DEFAULT, "cuDeviceGetCount"))(&count) == 0) usleep(1000);
    return unused;
}

static void stop_own_thread(void) { exit_handler(), pthread_join(own_thread, NULL); }
int cuProfilerStart(void) { return pthread_create(&own_thread, NULL, poll_until_the_end, NULL) || atexit(stop_own_thread); }

int cuCtxCreate_v2(int **context) { return make((void **)&current), *context = current, state; }
int cuCtxDetach(int *context) { return *context = 1, current = NULL, state; }
int cuCtxDestroy_v2(int *context) { return cuCtxDetach(context); }
int cuCtxGetCurrent(int **context) { return *context = current, state; }
int cuCtxPushCurrent_v2(int *context) { return use(current = context); }
int cuCtxPopCurrent_v2(int **context) { return *context = current, state; }
int cuCtxSynchronize(void) { return use(current); }

int cuMemAlloc_v2(void **memory) { return make(memory); }
int cuMemFree_v2(void) { return state; }
int cuMemsetD8Async(void) { return state; }
int cuIpcCloseMemHandle(void) { return state; }
int cuIpcOpenMemHandle_v2(void **mapping) { return *mapping = &state, state; }
int cuMemCreate(void **physical) { return make(physical); }
int cuMemRelease(void) { return state; }
int cuMemAddressReserve(void **range) { return make(range); }
int cuMemAddressFree(void) { return state; }
int cuTexObjectCreate(void **texture) { return make(texture); }
int cuTexObjectDestroy(void) { return state; }

// There is one host node, which all graphs share.
static void *(*host_node)(void *);

int cuGraphCreate(void **graph) { return make(graph); }
int cuGraphDestroy(void) { return state; }
int cuGraphInstantiateWithFlags(void **executable) { return make(executable); }
int cuGraphExecDestroy(void) { return state; }
int cuGraphAddHostNode(void *node, void *graph, void *after, long count, void **parameters) { return host_node = *parameters, state; }

int cuGraphLaunch(void) {
    pthread_t thread;
    return pthread_create(&thread, NULL, host_node, NULL) || pthread_join(thread, NULL);
}

int cuEventCreate(void **event) { return make(event); }
int cuEventRecord(void) { return state; }
int cuEventDestroy_v2(void) { return state; }

int cuStreamCreate(void **stream) { return make(stream); }
int cuStreamDestroy_v2(void) { return state; }
int cuStreamWaitEvent(void) { return state; }
int cuStreamQuery(void) { return is_capturing ? is_spoiled = 1, CAPTURE_UNSUPPORTED : state; }
int cuStreamBeginCapture_v2(void) { return is_capturing = 1, state; }
int cuStreamIsCapturing(void *stream, int *status) { return *status = is_capturing, state; }
int cuStreamEndCapture(void *stream, void **graph) { return is_capturing = 0, is_spoiled ? CAPTURE_INVALIDATED : make(graph); }

// Each gives the number of leading arguments that are 1, 2, 3 and so on, up to its own width.
#define COUNTING(name, width) \
    int name(long first, ...) { \
        va_list rest; \
        va_start(rest, first); \
        int count = first == 1; \
        while (count < width && va_arg(rest, long) == count + 1) count++; \
        va_end(rest); \
        return count; \
    }
COUNTING(cuTensorMapEncodeIm2col, 15)
COUNTING(cuInNoHeaderYet, 20)
