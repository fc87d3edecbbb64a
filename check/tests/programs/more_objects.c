// CUDA's rarer objects, a graph's host node and a late thread. Usage: more_objects NAME
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <string.h>

#include "must.h"

#define FIND(name) ((int (*)())dlsym(driver, #name))

int __cxa_thread_atexit_impl(void (*)(void *), void *, void *);

static void *driver, *context;

static void make_objects(int releases) {
    enum { SIZE = 2 << 20 };
    void *graph, *executable, *physical, *range, *memory, *texture;
    int on_device_0[8] = {1, 0, 1, 0}, sampling[32] = {0};
    MUST(FIND(cuGraphCreate)(&graph, 0));
    MUST(FIND(cuGraphInstantiateWithFlags)(&executable, graph, 0L));
    MUST(FIND(cuMemCreate)(&physical, (long)SIZE, on_device_0, 0L));
    MUST(FIND(cuMemAddressReserve)(&range, (long)SIZE, 0L, 0L, 0L));
    MUST(FIND(cuMemAlloc_v2)(&memory, 4096L));
    struct { int type; void *address; int format, channels; long bytes, rest[16]; } linear = {2, memory, 0x20, 1, 4096};
    MUST(FIND(cuTexObjectCreate)(&texture, &linear, sampling, NULL));
    if (releases) {
        MUST(FIND(cuTexObjectDestroy)(texture));
        MUST(FIND(cuMemAddressFree)(range, (long)SIZE));
        MUST(FIND(cuMemRelease)(physical));
        MUST(FIND(cuGraphExecDestroy)(executable));
        MUST(FIND(cuGraphDestroy)(graph));
    }
    MUST(FIND(cuMemFree_v2)(memory));
}

static void releases_all(void) { make_objects(1); }
static void leaks_all(void) { make_objects(0); }

// A mapping that is opened twice must be closed twice.
static void open_twice(int closes) {
    void *mapping;
    for (int round = 0; round < 2; round++) MUST(FIND(cuIpcOpenMemHandle_v2)(&mapping));
    while (closes--) MUST(FIND(cuIpcCloseMemHandle)(mapping));
}

static void closes_mapping(void) { open_twice(2); }
static void leaks_mapping(void) { open_twice(1); }

static void *query(void *unused) {
    int devices;
    return FIND(cuDeviceGetCount)(&devices), unused;
}

static void *query_on_own_thread(void *unused) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, query, NULL) || pthread_detach(thread));
    return usleep(100000), unused;
}

static void run_host_node(void *(*function)(void *)) {
    void *graph, *node, *executable, *parameters[4] = {function};
    MUST(FIND(cuGraphCreate)(&graph, 0));
    MUST(FIND(cuGraphAddHostNode)(&node, graph, NULL, 0L, parameters));
    MUST(FIND(cuGraphInstantiateWithFlags)(&executable, graph, 0L));
    MUST(FIND(cuGraphLaunch)(executable, NULL));
    MUST(FIND(cuCtxSynchronize)());
    MUST(FIND(cuGraphExecDestroy)(executable));
    MUST(FIND(cuGraphDestroy)(graph));
}

static void calls_in_host_node(void) { run_host_node(query); }
static void hands_call_out_of_host_node(void) { run_host_node(query_on_own_thread); }

static pthread_t worker;
static sem_t ready, closing;
static int is_runtime_gone;

// As the CUDA runtime does, this refuses a late release without a driver call.
static void destroy_handle(void *memory) {
    if (!is_runtime_gone) MUST(FIND(cuMemFree_v2)(memory));
}

static void *work(void *unused) {
    void *memory;
    MUST(FIND(cuCtxPushCurrent_v2)(context));
    MUST(FIND(cuMemAlloc_v2)(&memory, 64L));
    __cxa_thread_atexit_impl(destroy_handle, memory, &driver);
    sem_post(&ready);
    return sem_wait(&closing), unused;
}

static void join_worker(void) { sem_post(&closing), pthread_join(worker, NULL); }

static void join_worker_late(void) {
    is_runtime_gone = 1;
    if (worker) join_worker();
}

static void ends_thread_late(void) {
    MUST(sem_init(&ready, 0, 0) || sem_init(&closing, 0, 0) || pthread_create(&worker, NULL, work, NULL));
    sem_wait(&ready);
}

static void ends_thread_in_time(void) { ends_thread_late(), join_worker(), worker = 0; }

int main(int argc, char **argv) {
    atexit(join_worker_late);
    MUST(argc != 2 || !(driver = dlopen("libcuda.so.1", RTLD_NOW)));
    MUST(FIND(cuInit)(0));
    MUST(FIND(cuCtxCreate_v2)(&context, 0, 0));
#define CASE(name) \
    if (strcmp(argv[1], #name) == 0) return name(), FIND(cuCtxDestroy_v2)(context)
    CASE(releases_all);
    CASE(leaks_all);
    CASE(closes_mapping);
    CASE(leaks_mapping);
    CASE(calls_in_host_node);
    CASE(hands_call_out_of_host_node);
    CASE(ends_thread_late);
    CASE(ends_thread_in_time);
    return 2;
}
