// Programs that need more of protection than to skip the driver's exit handler.
// Usage: measures NAME DRIVER, where DRIVER is `driver.c` as a library.
#define _GNU_SOURCE
#include <link.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "../must.h"

#define CALL(name, ...) ((int (*)())dlsym(driver, #name))(__VA_ARGS__)

static void *driver, *stream;
static void (*at_the_end)(void);
static volatile int *table;

// It is older than the driver's handler, and so runs after that.
static void early_handler(void) {
    if (at_the_end) at_the_end();
    puts("ended");
}

static void release(void) { CALL(cuStreamDestroy_v2, stream); }
static void releases_twice(void) { release(), at_the_end = release; }

static void wait_and_release(void) { CALL(cuStreamSynchronize, stream), release(); }
static void resets(void) { CALL(cuDevicePrimaryCtxReset_v2), at_the_end = wait_and_release; }

static void *work_until_an_error(void *unused) {
    while (CALL(cuStreamSynchronize, stream) == 0) (void)*table, usleep(100);
    return unused;
}

static pthread_t worker;

static void destroy_table(void) {
    struct timespec limit;
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec += 1;
    pthread_timedjoin_np(worker, NULL, &limit);
    mprotect((void *)table, 1, PROT_NONE);
    usleep(300000);
}

static void has_a_worker(void) {
    table = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(pthread_create(&worker, NULL, work_until_an_error, NULL));
    at_the_end = destroy_table;
}

static void crash(void) { *(volatile int *)table = 0; }
static void crashes_by_itself(void) { at_the_end = crash; }

static void close_driver(void) {
    int (*synchronize)(void *) = dlsym(driver, "cuStreamSynchronize");
    dlclose(driver);
    printf("state %d\n", synchronize(stream));
}

static void closes_the_driver(void) { at_the_end = close_driver; }

static void *exit_too(void *unused) { exit(9); }
static void race(void) { pthread_create(&worker, NULL, exit_too, NULL), usleep(100000); }
static void exits_twice(void) { at_the_end = race; }

static void join_the_second(void) { pthread_create(&worker, NULL, exit_too, NULL), pthread_join(worker, NULL); }
static void joins_a_second_exit(void) { at_the_end = join_the_second; }

static void say_state(void) { printf("state %d\n", CALL(cuStreamSynchronize, stream)); }
static void asks_late(void) { at_the_end = say_state; }

static void launch(void) { CALL(cuLaunchKernel); }
static void launches_late(void) { launch(), at_the_end = launch; }

static int see_nothing(struct dl_phdr_info *image, size_t size, void *unused) { return 0; }

static void *look_at_images(void *unused) {
    for (;;) dl_iterate_phdr(see_nothing, unused);
}

static void forks_beside_an_unwinder(void) {
    MUST(pthread_create(&worker, NULL, look_at_images, NULL));
    for (int round = 0, status; round < 40; round++) {
        if (fork() == 0) close(STDOUT_FILENO), alarm(5), exit(0);
        MUST(wait(&status) < 0 || status);
    }
}

// The allocator is the program's own here, and like glibc's cannot be entered twice.
void *__libc_malloc(size_t);
static volatile int is_in_malloc;
void *malloc(size_t size) { return is_in_malloc ? abort(), NULL : __libc_malloc(size); }
static void exits_inside_malloc(void) { setbuf(stdout, NULL), is_in_malloc = 1, exit(0); }

static void looks_for_the_driver(void) {
    Dl_info found;
    MUST(!dladdr(dlsym(driver, "cuStreamDestroy_v2"), &found));
    puts(strrchr(found.dli_fname, '/') + 1);
}

int main(int argc, char **argv) {
    protect_if_asked();
    atexit(early_handler);
    MUST(argc != 3 || !(driver = dlopen(argv[2], RTLD_NOW)));
    MUST(CALL(cuInit));
    MUST(CALL(cuStreamCreate, &stream));
#define CASE(name) \
    if (strcmp(argv[1], #name) == 0) return name(), 0
    CASE(releases_twice);
    CASE(resets);
    CASE(has_a_worker);
    CASE(crashes_by_itself);
    CASE(closes_the_driver);
    CASE(exits_twice);
    CASE(joins_a_second_exit);
    CASE(asks_late);
    CASE(forks_beside_an_unwinder);
    CASE(exits_inside_malloc);
    CASE(launches_late);
    CASE(looks_for_the_driver);
    return 2;
}
