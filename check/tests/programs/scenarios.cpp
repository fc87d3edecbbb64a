// Programs with one planted fault each, and legal programs that look like them.
// Usage: scenarios NAME [COUNT]. BACKEND names the header of the API to use.
#include <malloc.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/wait.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <map>
#include <string>
#include <thread>

#include BACKEND

static std::map<std::string, void (*)()> &scenarios = *new std::map<std::string, void (*)()>;
#define SCENARIO(name) \
    static void name(); \
    static const bool listed_##name = scenarios.emplace(#name, name).second; \
    static void name()

static long count;
static Buffer buffer;
static sem_t signalled;
static std::atomic<bool> stopping;
static void (*last_words)();

__attribute__((destructor)) static void elf_destructor() {
    if (last_words) last_words();
}

static void say(const char *what, long value) { dprintf(STDOUT_FILENO, "%s %ld\n", what, value); }
static void post() { sem_post(&signalled); }
static void await() { while (sem_wait(&signalled)) {} }

// Ends with one finished launch, so the driver has registered all of its exit handlers.
static void start() {
    set_up();
    buffer = allocate();
    MUST(bind(buffer));
    MUST(launch());
    MUST(finish());
}

static void stop() {
    MUST(finish());
    MUST(release(buffer));
    MUST(tear_down());
}

static void say_result() {
    int value = -1;
    MUST(start_read(buffer, &value));
    MUST(finish());
    say("result", value);
}

static void in_child(void (*body)()) {
    pid_t child = fork();
    if (child == 0) body(), _exit(0);
    waitpid(child, nullptr, 0);
}

SCENARIO(clean) { start(), say_result(), stop(); }
SCENARIO(fails) { clean(), exit(7); }

SCENARIO(leaks_one_buffer) {
    start();
    allocate();
    stop();
}

SCENARIO(leaks_from_two_lines) {
    start();
    (void)allocate();
    (void)allocate();
    stop();
}

SCENARIO(leaks_in_a_loop) {
    start();
    for (int round = 0; round < 5; round++) allocate();
    stop();
}

SCENARIO(leaks_in_three_ways) {
    start();
    for (int round = 0; round < 9; round++) allocate();
    for (int round = 0; round < 5; round++)
        if (Buffer made = allocate(); round != 3) release(made);
    for (int round = 0; round < 10; round++) allocate();
    stop();
}

SCENARIO(leaks_everything) {
    start();
    mark();
    make_other_kinds();
    MUST(finish());
}

SCENARIO(leaks_then_skips_exit) { in_child([] { leaks_one_buffer(), _exit(0); }); }
SCENARIO(releases_parents_first) { parents_first(); }

SCENARIO(reuses_addresses) {
    start();
    for (int round = 0; round < 50; round++) {
        MUST(release(buffer));
        buffer = allocate();
        MUST(bind(buffer));
        MUST(launch());
        MUST(finish());
    }
    stop();
}

SCENARIO(uses_released_buffer) {
    start();
    MUST(release(buffer));
    int value;
    say("error", start_read(buffer, &value));
    MUST(tear_down());
}

SCENARIO(launches_released_argument) {
    start();
    MUST(release(buffer));
    say("error", launch());
    MUST(tear_down());
}

SCENARIO(uses_lost_context) { say("error", use_after_context()); }

SCENARIO(releases_twice) {
    start();
    MUST(release(buffer));
    say("error", release(buffer));
    MUST(tear_down());
}

SCENARIO(makes_a_bad_call) {
    int value;
    start(), say("error", start_read(Buffer(), &value)), stop();
}

SCENARIO(retains_and_releases) { start(), share_and_unshare(buffer), say_result(), stop(); }

static void say_clean_up() {
    say("wait", finish());
    say("release", release(buffer) | tear_down());
}

SCENARIO(cleans_up_in_early_handler) { atexit(say_clean_up), start(); }
SCENARIO(cleans_up_in_elf_destructor) { last_words = say_clean_up, start(); }
SCENARIO(reads_in_early_handler) { atexit(say_result), start(), launch(); }

// The exiting thread has no vendor thread-locals, since another thread did the work.
SCENARIO(reads_in_timely_handler) {
    std::thread([] { start(), launch(), finish(); }).join();
    atexit([] { join_context(), say_result(), stop(); });
}

SCENARIO(cleans_up_in_thread_local) {
    struct Owner { ~Owner() { stop(); } };
    std::thread([] {
        thread_local Owner owner;
        start();
    }).join();
}

SCENARIO(exits_with_work) { start(), stall(), launch(); }

SCENARIO(exits_with_running_callback) {
    start();
    std::thread([] { join_context(), when_done([] { post(), sleep(5); }); }).detach();
    await();
}

// The program never waits, but its work has ended.
SCENARIO(exits_after_unawaited_work) {
    start();
    MUST(launch());
    when_done(post);
    await();
}

SCENARIO(exits_with_slow_callback) {
    static std::atomic<int> done;
    last_words = [] { say("done", done); };
    start();
    MUST(launch());
    when_done([] { usleep(300'000), done = 1; });
}

SCENARIO(releases_queue_with_read_in_flight) {
    static int value = -1;
    last_words = [] { say("result", value); };
    start();
    for (int round = 0; round < 200; round++) MUST(launch());
    MUST(start_read(buffer, &value));
    MUST(tear_down());
}

static void poll_until_stopped() {
    post();
    while (!stopping) MUST(query());
}

SCENARIO(exits_with_calling_thread) {
    clean();
    std::thread([] { for (query(), post();;) query(); }).detach();
    await();
}

SCENARIO(exits_with_idle_thread) {
    clean();
    std::thread([] { query(), post(), pause(); }).detach();
    await();
}

static std::thread *worker;
static void join_worker() { stopping = true, worker->join(), say("joined", 1); }

SCENARIO(joins_in_timely_handler) {
    clean();
    worker = new std::thread(poll_until_stopped);
    await();
    atexit(join_worker);
}

SCENARIO(joins_in_early_handler) {
    atexit(join_worker);
    clean();
    worker = new std::thread(poll_until_stopped);
    await();
}

SCENARIO(exits_with_busy_workers) {
    start();
    int threads = workers();
    for (int thread = 0; thread < threads; thread++)
        std::thread([] { for (join_context(), churn(), post();;) churn(); }).detach();
    for (int thread = 0; thread < threads; thread++) await();
    usleep(getpid() % 16 * 1000);
    printf("buffered\n");
}

SCENARIO(exits_from_callback) {
    start();
    when_done([] { exit(7); });
    for (;;) pause();
}

// Like a kernel that polls a flag, this work goes on until an exit handler stops it.
SCENARIO(stops_work_in_handler) {
    static std::atomic<bool> gave_up;
    start();
    std::thread([] {
        join_context();
        when_done([] {
            post();
            for (int turns = 0; !stopping && !gave_up; usleep(10'000)) gave_up = ++turns > 500;
        });
    }).detach();
    await();
    atexit([] { stopping = true, say("gave up", gave_up); });
}

static void exit_from_signal_soon() {
    signal(SIGINT, [](int) { exit(0); });
    std::thread([waiting = pthread_self()] { usleep(200'000), pthread_kill(waiting, SIGINT); }).detach();
}

SCENARIO(exits_from_signal_during_wait) {
    start(), stall(), launch(), exit_from_signal_soon();
    for (finish();;) pause();
}

SCENARIO(calls_after_fork) { start(), in_child([] { query(); }), stop(); }
SCENARIO(forks_before_start) { in_child(clean), clean(); }
SCENARIO(forks_and_calls_nothing) { start(), in_child([] {}), stop(); }

SCENARIO(blocks_in_callback) {
    start();
    when_done([] { forbidden_in_callback(), post(); });
    await();
    stop();
}

SCENARIO(queries_in_callback) {
    start();
    when_done([] { allowed_in_callback(), post(); });
    await();
    stop();
}

SCENARIO(crashes) { start(), *static_cast<volatile int *>(nullptr) = 0; }
SCENARIO(crashes_in_handler) { clean(), atexit(abort); }
SCENARIO(is_terminated) { clean(), raise(SIGTERM); }

SCENARIO(recovers_from_signal) {
    static sigjmp_buf recovery;
    signal(SIGSEGV, [](int) { siglongjmp(recovery, 1); });
    query();
    if (!sigsetjmp(recovery, 1)) raise(SIGSEGV);
    clean();
}

SCENARIO(hangs_in_handler) {
    clean();
    atexit([] { for (;;) pause(); });
}

#ifdef IS_CUDA
SCENARIO(destroys_busy_stream) { exits_with_work(), cuStreamDestroy_v2(stream); }
SCENARIO(launches_with_no_current_context) { start(), stall(), cuCtxSetCurrent(nullptr), launch(); }
SCENARIO(releases_context_twice) { clean(), cuDevicePrimaryCtxRelease_v2(0); }

// Another thread is recording a graph, which a wait for the whole context would spoil.
SCENARIO(exits_during_capture) {
    static int ended = -1;
    start();
    worker = new std::thread([] {
        void *own, *graph;
        join_context();
        MUST(cuStreamCreate(&own, 1));
        MUST(cuStreamBeginCapture_v2(own, 0));
        for (post(); !stopping;) usleep(1000);
        ended = cuStreamEndCapture(own, &graph);
    });
    await();
    atexit([] { join_worker(), say("capture", ended); });
}

SCENARIO(launches_into_freed_pool_memory) {
    start();
    Buffer pooled;
    MUST(cuMemAllocAsync(&pooled, 64, stream));
    MUST(launch(kernel, pooled + 8));
    MUST(cuMemFreeAsync(pooled, stream));
    say("error", launch(kernel, pooled + 8));
    stop();
}

SCENARIO(launches_into_freed_memory_with_no_current_context) {
    set_up();
    Buffer pooled;
    MUST(cuCtxSetCurrent(nullptr));
    MUST(cuMemAllocAsync(&pooled, 64, stream));
    MUST(cuMemFreeAsync(pooled, stream));
    say("error", launch(kernel, pooled));
    join_context();
    MUST(finish());
    MUST(tear_down());
}
#else
// On Intel's driver the waiting thread runs a part of the kernel itself, and never returns to it.
SCENARIO(exits_from_signal_during_kernel) {
    const char *source = "kernel void add_one(global volatile int *data) { while (*data < 2000000000) ++*data; }";
    start();
    program = clCreateProgramWithSource(context, 1, &source, nullptr, nullptr);
    MUST(clBuildProgram(program, 0, nullptr, "", nullptr, nullptr));
    kernel = clCreateKernel(program, "add_one", nullptr);
    MUST(bind(buffer));
    exit_from_signal_soon();
    for (launch(), finish();;) pause();
}
#endif

static void make_many_calls() {
    start();
    for (long round = 0; round < count; round++) {
        MUST(launch());
        MUST(release(mark()));
        if (round % 64 == 0) MUST(finish());
    }
}

// Unlike the peak, this does not depend on how far the driver's threads fell behind.
SCENARIO(prints_heap_in_use) {
    make_many_calls();
    MUST(finish());
    struct mallinfo2 heap = mallinfo2();
    say("kib", (heap.uordblks + heap.hblkhd) / 1024);
    stop();
}

SCENARIO(prints_peak_memory) {
    make_many_calls();
    stop();
    std::ifstream status("/proc/self/status");
    for (std::string word; status >> word;)
        if (word == "VmHWM:" && status >> word) say("kib", std::stol(word));
}

int main(int argc, char **argv) {
    protect_if_asked();
    MUST(argc < 2 || !scenarios.count(argv[1]));
    count = argc > 2 ? atol(argv[2]) : 1;
    sem_init(&signalled, 0, 0);
    scenarios[argv[1]]();
}
