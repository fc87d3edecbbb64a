// A program that brings a newer libgcc_s than the system's, as conda's do, and a library with 100 KB
// of static thread-local storage. With an argument, it writes past the end of an allocation.
#include <stdlib.h>

#ifdef LIBRARY
static __thread __attribute__((tls_model("initial-exec"))) char cache[100000];

int only_in_the_newer_one(void) { return cache[1]++; }
#else
int only_in_the_newer_one(void);

int main(int argc, char **argv) {
    volatile char *bytes = malloc(10);
    bytes[argc > 1 ? 10 : 9] = 1;
    free((void *)bytes);
    return only_in_the_newer_one();
}
#endif
