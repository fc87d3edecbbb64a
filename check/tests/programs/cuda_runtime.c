// What the CUDA runtime was seen to do at exit, against a driver just large enough for it.
// Usage: cuda_runtime runtime|resetting-runtime|forking-runtime|program
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef LIBRARY
static int succeed(void) { return 0; }
static int make(void **handle) { return *handle = malloc(1), 0; }
static void exit_handler(void) {}

int cuInit(void) { return atexit(exit_handler); }
int cuCtxGetCurrent(void) { return 0; }
int cuGetExportTable(void) { return 0; }

// It hands out functions that it does not export.
int cuGetProcAddress_v2(const char *name, void **function) {
    *function = strstr(name, "Retain") || strstr(name, "LoadData") ? (void *)make : (void *)succeed;
    return 0;
}
#else
int cuInit(unsigned);
int cuGetExportTable(void *, void *);
int cuGetProcAddress_v2(const char *, void **, int, unsigned long, int *);

static void *context, *library;

static void call(const char *name, void *argument) {
    int (*function)(void *, int);
    cuGetProcAddress_v2(name, (void **)&function, 13000, 0, NULL);
    function(argument, 0);
}

static void tear_down(void) {
    call("cuLibraryUnload", library);
    if (context) call("cuDevicePrimaryCtxRelease", 0);
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    atexit(tear_down);
    if (strstr(argv[1], "runtime")) cuGetExportTable(NULL, NULL);
    cuInit(0);
    call("cuDevicePrimaryCtxRetain", &context);
    call("cuLibraryLoadData", &library);
    if (strstr(argv[1], "resetting")) call("cuDevicePrimaryCtxReset", 0), context = NULL;
    if (strstr(argv[1], "forking") && fork() != 0) wait(NULL);
}
#endif
