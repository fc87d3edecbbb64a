// Uses driver.c during exit, and so aborts alone. Protected, it prints only "done".
// Usage: program ENDING [early|late], which says when to call `lastcall_protect`.
#include <pthread.h>
#include <string.h>

#include "../must.h"

int cuInit(unsigned);
int cuDeviceGetCount(int *);

static void protect(void) {
    void *library = dlopen("liblastcall.so.0", RTLD_NOW);
    MUST(!library);
    if (((int (*)(void))dlsym(library, "lastcall_protect"))() == 0) return;
    dprintf(STDERR_FILENO, "%s\n", ((char *(*)(void))dlsym(library, "lastcall_last_error"))());
    _exit(90);
}

static void use(void) { MUST(cuDeviceGetCount(&(int){0})); }
static void use_last(void) { use(), dprintf(STDOUT_FILENO, "done\n"); }
static void exit_again(void) { exit(5); }
static void *exit_too(void *barrier) { pthread_barrier_wait(barrier), exit(0); }

static _Atomic long rounds;

static void *work(void *unused) {
    for (;;) use(), rounds++;
}

static void wait_for_worker(void) {
    for (long before = rounds; rounds < before + 2;) usleep(100);
}

int main(int argc, char **argv) {
    const char *ending = argv[1], *when = argc > 2 ? argv[2] : "";
    if (!strcmp(when, "early")) protect();
    atexit(use_last);
    if (!strcmp(ending, "exits_twice")) atexit(exit_again);
    if (!strcmp(ending, "has_a_worker")) atexit(wait_for_worker);
    // A thread-local destructor that is older than protection is beyond its reach.
    MUST(cuInit(!strcmp(when, "late")));
    if (!strcmp(when, "late")) protect();

    pthread_t thread;
    static pthread_barrier_t barrier;
    if (!strcmp(ending, "has_a_worker")) MUST(pthread_create(&thread, NULL, work, NULL));
    if (!strcmp(ending, "exits_on_four_threads")) {
        pthread_barrier_init(&barrier, NULL, 4);
        for (int count = 0; count < 3; count++) MUST(pthread_create(&thread, NULL, exit_too, &barrier));
        exit_too(&barrier);
    }
    return 0;
}
