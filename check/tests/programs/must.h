// What all the test programs share.
#pragma once
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// Ends the program if a call that has to work does not.
#define MUST(call) \
    do { \
        int failure = (call); \
        if (failure) { \
            dprintf(STDERR_FILENO, "%s:%d: %s gave %d\n", __FILE__, __LINE__, #call, failure); \
            _exit(90); \
        } \
    } while (0)

// Calls `lastcall_protect` in the C library that PROTECT_WITH names, if that is set.
static inline void protect_if_asked(void) {
    const char *path = getenv("PROTECT_WITH");
    if (!path) return;
    void *library = dlopen(path, RTLD_NOW);
    MUST(!library);
    MUST(((int (*)(void))dlsym(library, "lastcall_protect"))());
}
