// A libcuda that aborts when it is used after any part of its teardown, and needs only an old libc.
#include <stdlib.h>
#include <unistd.h>

int __cxa_thread_atexit_impl(void (*)(void *), void *, void *) __attribute__((weak));
extern void *__dso_handle;

static _Atomic int has_ended;

static void end(void) { has_ended = 1; }
static void end_thread(void *unused) { end(); }

__attribute__((destructor)) static void end_image(void) { write(STDOUT_FILENO, "the driver ended\n", 17); }

int cuInit(unsigned flags) {
    // More than fit one block of libc's list.
    for (int count = 0; count < 100; count++) atexit(end);
    if (__cxa_thread_atexit_impl && !flags) __cxa_thread_atexit_impl(end_thread, NULL, &__dso_handle);
    return 0;
}

int cuCtxGetCurrent(void **context) { return *context = NULL, 0; }

int cuDeviceGetCount(int *count) {
    if (has_ended) abort();
    return *count = 1, 0;
}
