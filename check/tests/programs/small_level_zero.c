// A Level Zero loader whose work takes time, which that of Intel's driver never does without a GPU.
// Its exit handler says whether work was unfinished. With -DOLD, a list cannot be waited for.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef struct { long busy_until; } Object;

static Object objects[16];
static int made;

static long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static int make(Object **out) { return *out = &objects[made++], 0; }
static int add_work(Object *queue) { return queue->busy_until = milliseconds() + 300, 0; }
static int is_busy(Object *queue) { return milliseconds() < queue->busy_until; }

static void end(void) {
    int busy = 0;
    for (int index = 0; index < made; index++) busy |= is_busy(&objects[index]);
    puts(busy ? "ended busy" : "ended idle");
}

int zeInit(void) { return atexit(end); }
int zeDriverGet(void) { return 0; }
int zeDeviceGet(void) { return 0; }
int zeContextCreate(long a, long b, Object **out) { return make(out); }
int zeCommandQueueCreate(long a, long b, long c, Object **out) { return make(out); }
int zeCommandListCreate(long a, long b, long c, Object **out) { return make(out); }
int zeCommandListCreateImmediate(long a, long b, long c, Object **out) { return make(out); }
int zeMemAllocDevice(long a, long b, long c, long d, long e, void **out) { return !(*out = malloc(c)); }
int zeCommandListClose(void) { return 0; }
int zeCommandListAppendMemoryFill(Object *list) { return add_work(list); }
int zeCommandQueueExecuteCommandLists(Object *queue) { return add_work(queue); }
int zeCommandQueueSynchronize(Object *queue) { return is_busy(queue); }
#ifndef OLD
int zeCommandListHostSynchronize(Object *list) { return is_busy(list); }
#endif
