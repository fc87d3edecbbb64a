// `main` returns while a thread is compiling. With IS_QUICK set, it joins that thread first.
// With LIBRARY, this is an NVRTC that does not survive its exit handler, as the real one does not.
#include <pthread.h>
#include <semaphore.h>

#include "must.h"

int cuInit(unsigned flags);
int nvrtcCompileProgram(sem_t *started);

#ifdef LIBRARY
static _Atomic int is_compiling;

static void exit_handler(void) {
    if (is_compiling) abort();
}

int nvrtcCompileProgram(sem_t *started) {
    is_compiling = 1;
    atexit(exit_handler);
    sem_post(started);
    // This outlasts every wait of the exit.
    if (!getenv("IS_QUICK")) sleep(60);
    return is_compiling = 0;
}
#else
static void *build(void *started) { return nvrtcCompileProgram(started), NULL; }

int main(void) {
    static sem_t started;
    pthread_t builder;
    protect_if_asked();
    MUST(cuInit(0) || sem_init(&started, 0, 0) || pthread_create(&builder, NULL, build, &started));
    sem_wait(&started);
    if (getenv("IS_QUICK")) pthread_join(builder, NULL);
}
#endif
