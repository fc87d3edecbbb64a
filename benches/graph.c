// The C library's passes and nodes beside an uncontended mutex. docs/speed.md says how to run it.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "lastcall.h"

enum { CALLS = 20000, ROUNDS = 31 };

static lastcall_id runtime, parent;

static void expect(lastcall_status status) {
    if (status == LASTCALL_OK) return;
    fprintf(stderr, "%s\n", lastcall_last_error());
    exit(1);
}

static int32_t release(void *handle) {
    (void)handle;
    return 0;
}

static lastcall_id new_node(void) {
    lastcall_object object = {.size = sizeof object, .release = release, .parents = &parent, .parent_count = parent != 0};
    lastcall_id id;
    expect(lastcall_register(runtime, &object, &id));
    return id;
}

static void lock(void) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
}

static void pass(void) {
    expect(lastcall_enter(parent, NULL));
    expect(lastcall_leave(parent));
}

static void node(void) { expect(lastcall_drop(new_node())); }

static int ascending(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

static void measure(const char *title, void (*operation)(void)) {
    double nanos[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        for (int call = 0; call < CALLS; call++) operation();
        clock_gettime(CLOCK_MONOTONIC, &end);
        nanos[round] = ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / CALLS;
    }
    qsort(nanos, ROUNDS, sizeof *nanos, ascending);
    printf("%-28s%10.1f ns\n", title, nanos[ROUNDS / 2]);
}

int main(void) {
    expect(lastcall_create(NULL, &runtime));
    parent = new_node();
    measure("an uncontended mutex", lock);
    measure("take and return a pass", pass);
    measure("register and drop a node", node);
    expect(lastcall_shutdown(runtime, NULL));
}
