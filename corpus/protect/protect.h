/* Calls lastcall_protect() if CORPUS_PROTECT names the library, so one build serves all four ways. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static inline void protect_if_asked(void) {
    const char *path = getenv("CORPUS_PROTECT");
    if (!path) return;
    void *library = dlopen(path, RTLD_NOW);
    int (*protect)(void) = library ? (int (*)(void))dlsym(library, "lastcall_protect") : NULL;
    if (!protect) {
        fprintf(stderr, "lastcall: %s\n", dlerror());
        _Exit(2);
    }
    if (protect() != 0) {
        const char *(*last_error)(void) = (const char *(*)(void))dlsym(library, "lastcall_last_error");
        fprintf(stderr, "lastcall: %s\n", last_error());
    }
}
