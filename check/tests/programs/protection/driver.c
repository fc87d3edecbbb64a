// A libcuda that is like NVIDIA's in what matters at exit: it refuses every call after its exit
// handler, crashes on a stale stream until then, and has a thread of its own. Each function calls
// the rest of itself through a variable.
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum { DEINITIALIZED = 4, CONTEXT_IS_DESTROYED = 709 };

static volatile int state, was_reset;
static pthread_t own_thread;

static void *idle(void *unused) {
    while (!state) usleep(100);
    return unused;
}

static void exit_handler(void) { state = DEINITIALIZED, pthread_join(own_thread, NULL); }

static int use(int *stream) {
    if (*stream || was_reset) abort();
    return 0;
}

static int destroy(int *stream) { return use(stream), *stream = 1, 0; }

static int (*volatile inner_synchronize)(int *) = use, (*volatile inner_destroy)(int *) = destroy;

int cuInit(void) { return pthread_create(&own_thread, NULL, idle, NULL) || atexit(exit_handler); }
int cuCtxGetId(void) { return state ? state : was_reset ? CONTEXT_IS_DESTROYED : 0; }
int cuDevicePrimaryCtxReset_v2(void) { return was_reset = 1, state; }
int cuStreamCreate(int **stream) { return *stream = calloc(1, sizeof **stream), state; }
int cuStreamSynchronize(int *stream) { return state ? state : inner_synchronize(stream); }
int cuStreamDestroy_v2(int *stream) { return state ? state : inner_destroy(stream); }

// As Oclgrind does, this keeps its state in a thread-local with a destructor.
extern char __dso_handle;
int __cxa_thread_atexit_impl(void (*)(void *), void *, void *);
static __thread int launches;

static void destroy_thread_local(void *unused) { launches = -1; }

int cuLaunchKernel(void) {
    if (launches < 0) abort();
    return launches++ ? 0 : __cxa_thread_atexit_impl(destroy_thread_local, NULL, &__dso_handle);
}
