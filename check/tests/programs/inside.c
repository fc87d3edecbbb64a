// The situations in which a program may call `lastcall_protect`. Usage: inside NAME PLUGIN [COPY]
//
// Each starts CUDA, and releases its context from an ELF destructor, which fails unless the process is
// protected. PLUGIN is this file as a library, and COPY is a second copy of the C library.
#define _GNU_SOURCE
#include <errno.h>
#include <lastcall.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "must.h"

#ifdef PLUGIN
int cuInit(unsigned);
int cuDevicePrimaryCtxRetain(void **, int);
int cuDevicePrimaryCtxRelease_v2(int);

static void *context;
// A pointer in data is bound at once, whatever the library is loaded with.
static int (*volatile release)(int) = cuDevicePrimaryCtxRelease_v2;

void start(void) {
    MUST(cuInit(0));
    MUST(cuDevicePrimaryCtxRetain(&context, 0));
}

__attribute__((constructor)) static void start_if_asked(void) {
    if (getenv("START_IN_CONSTRUCTOR")) start();
}

__attribute__((destructor)) static void stop(void) {
    if (context) dprintf(STDOUT_FILENO, "release %d\n", release(0));
}
#else
static const char *plugin, *copy;

static void *load(const char *path, int flags) {
    void *library = dlopen(path, flags);
    if (!library) puts(dlerror()), exit(91);
    return library;
}

static int call(void *library, const char *name) { return ((int (*)(void))dlsym(library, name))(); }
static void use_driver(void) { call(load(plugin, RTLD_LAZY), "start"); }

static void *protect(void *unused) {
    MUST(lastcall_protect());
    return unused;
}

static void say_outcome(void) {
    int status = lastcall_protect();
    dprintf(STDOUT_FILENO, "status %d: %s\n", status, lastcall_last_error());
}

static int count_lines(const char *path, const char *text) {
    FILE *file = fopen(path, "r");
    char line[4096];
    int count = 0;
    while (fgets(line, sizeof line, file)) count += strstr(line, text) != NULL;
    fclose(file);
    return count;
}

static void never(void) { use_driver(); }
static void first(void) { protect(NULL), use_driver(); }
static void again_after_the_start(void) { first(), protect(NULL); }

static void after_loading(void) {
    void *library = load(plugin, RTLD_NOW | RTLD_DEEPBIND);
    protect(NULL);
    call(library, "start");
}

static void before_a_constructor_starts(void) {
    protect(NULL);
    setenv("START_IN_CONSTRUCTOR", "1", 1);
    load(plugin, RTLD_NOW);
}

static void *load_and_unload(void *unused) {
    for (int round = 0; round < 50; round++) dlclose(load("libutil.so.1", RTLD_NOW));
    return unused;
}

static void *protect_with_copy(void *unused) {
    void *library = load(copy, RTLD_NOW);
    MUST(call(library, "lastcall_protect"));
    dlclose(library);
    return unused;
}

static void from_threads_and_copies_at_once(void) {
    void *(*jobs[])(void *) = {load_and_unload, protect_with_copy, protect, protect_with_copy, protect};
    pthread_t threads[5];
    for (int index = 0; index < 5; index++) MUST(pthread_create(threads + index, NULL, jobs[index], NULL));
    for (int index = 0; index < 5; index++) pthread_join(threads[index], NULL);
    use_driver();
}

static void *protect_and_use(void *unused) { return first(), unused; }

static void with_an_idle_main_thread(void) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, protect_and_use, NULL));
    pthread_join(thread, NULL);
}

static void from_a_closed_plugin(void) { protect_with_copy(NULL), use_driver(); }
static void from_two_copies(void) { protect_with_copy(NULL), first(), protect_with_copy(NULL); }

static void before_a_fork(void) {
    load(plugin, RTLD_NOW);
    protect(NULL);
    pid_t child = fork();
    if (child == 0) use_driver(), exit(0);
    int status;
    MUST(waitpid(child, &status, 0) != child || status);
}

static void and_looks_at_itself(void) {
    protect(NULL);
    MUST(count_lines("/proc/self/maps", "libcuda") + count_lines("/proc/self/maps", "libOpenCL"));
    MUST(count_lines("/proc/self/status", "Threads:\t1\n") != 1);
    use_driver();
    MUST(count_lines("/proc/self/maps", " rwx"));
}

static void with_no_driver(void) { protect(NULL); }
static void too_late(void) { use_driver(), say_outcome(); }

static void after_the_start(void) { use_driver(), protect(NULL); }

static void on_a_thread_after_the_start(void) {
    pthread_t thread;
    use_driver();
    MUST(pthread_create(&thread, NULL, protect, NULL) || pthread_join(thread, NULL));
}

// The process denies itself what `lastcall_protect` needs: to make a page of libc writable.
static void where_it_is_forbidden(void) {
    void *library = load(plugin, RTLD_NOW);
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_WRITE, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
    say_outcome();
    call(library, "start");
}

int main(int argc, char **argv) {
    MUST(argc < 3);
    plugin = argv[2];
    copy = argv[3];
#define CASE(name) \
    if (strcmp(argv[1], #name) == 0) return name(), 0
    CASE(never);
    CASE(first);
    CASE(again_after_the_start);
    CASE(after_loading);
    CASE(before_a_constructor_starts);
    CASE(from_threads_and_copies_at_once);
    CASE(with_an_idle_main_thread);
    CASE(from_a_closed_plugin);
    CASE(from_two_copies);
    CASE(before_a_fork);
    CASE(and_looks_at_itself);
    CASE(with_no_driver);
    CASE(too_late);
    CASE(after_the_start);
    CASE(on_a_thread_after_the_start);
    CASE(where_it_is_forbidden);
    return 2;
}
#endif
