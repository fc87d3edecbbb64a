/* Programs for `lastcall check` to judge, on CUDA's driver API. Usage: misuses NAME */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef unsigned long long Address;
int cuInit(unsigned);
int cuDevicePrimaryCtxRetain(void **, int);
int cuDevicePrimaryCtxRelease_v2(int);
int cuCtxSetCurrent(void *);
int cuStreamCreate(void **, unsigned);
int cuEventCreate(void **, unsigned);
int cuMemAlloc_v2(Address *, size_t);
int cuMemHostAlloc(void **, size_t, unsigned);
int cuMemsetD8Async(Address, unsigned char, size_t, void *);
int cuMemFree_v2(Address);

static void *handle;
static Address memory;

static void make_stream(void) { cuStreamCreate(&handle, 0); }
static void make_event(void) { cuEventCreate(&handle, 0); }

static void leaks(void) {
    make_stream();
    make_event();
    cuMemAlloc_v2(&memory, 64);
    for (int count = 0; count < 3; count++) cuMemHostAlloc(&handle, 16, 0);
    exit(0);
}

static void misuses_handles(void) {
    cuMemAlloc_v2(&memory, 64);
    cuMemFree_v2(memory);
    cuMemsetD8Async(memory, 0, 64, NULL);
    cuMemFree_v2(memory);
}

static void crashes(void) { abort(); }
static void crashes_at_exit(void) { abort(); }

static void hangs(void) {
    for (;;) pause();
}

int main(int argc, char **argv) {
    const char *name = argc > 1 ? argv[1] : "";
    if (!strcmp(name, "hangs")) hangs();
    cuInit(0);
    cuDevicePrimaryCtxRetain(&handle, 0);
    cuCtxSetCurrent(handle);
    if (!strcmp(name, "leaks")) leaks();
    if (!strcmp(name, "misuses_handles")) misuses_handles();
    cuDevicePrimaryCtxRelease_v2(0);
    if (!strcmp(name, "crashes_at_exit")) atexit(crashes_at_exit);
    if (!strcmp(name, "crashes")) crashes();
    return strcmp(name, "fails") ? 0 : 7;
}
