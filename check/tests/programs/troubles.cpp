// Hangs and crashes that need no GPU. Usage: troubles NAME [DRIVER ITS_PART]
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#include "must.h"

static std::map<std::string, void (*)()> cases;
#define CASE(name) \
    static void name(); \
    static bool name##_is_listed = cases.emplace(#name, name).second; \
    static void name()

static void start_driver() {
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
    MUST(!cuda);
    MUST(((int (*)(int))dlsym(cuda, "cuInit"))(0));
}

static void idle() {
    for (;;) pause();
}

static void forgotten_worker() { idle(); }

static void deaf_worker() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    idle();
}

static struct Pool {
    std::thread worker;
    ~Pool() {
        if (worker.joinable()) worker.join();
    }
} pool;

CASE(joins_in_a_destructor) {
    for (int i = 0; i < 3; i++) std::thread(idle).detach();
    std::thread(deaf_worker).detach();
    pool.worker = std::thread(forgotten_worker);
}

static std::mutex mutex;
static void wants_the_mutex() { mutex.lock(); }

CASE(deadlocks_in_main) {
    mutex.lock();
    std::thread(wants_the_mutex).join();
}

CASE(leaves_the_drivers_threads) {
    void *opencl = dlopen("libOpenCL.so.1", RTLD_NOW);
    void *platform, *device;
    MUST(((int (*)(int, void *, void *))dlsym(opencl, "clGetPlatformIDs"))(1, &platform, nullptr));
    MUST(((int (*)(void *, long, int, void *, void *))dlsym(opencl, "clGetDeviceIDs"))(platform, 0xffffffff, 1, &device, nullptr));
    pthread_exit(nullptr);
}

static void fault() { *(volatile int *)nullptr = 0; }

static struct Cache {
    bool is_faulty = false;
    ~Cache() {
        if (is_faulty) fault();
    }
} cache;

CASE(crashes_in_a_destructor) { cache.is_faulty = true; }

CASE(calls_null) {
    void (*volatile nothing)() = nullptr;
    nothing();
}

// As Rust's runtime does, it has a small stack for the handler, which aborts.
CASE(overflows_its_stack) {
    const size_t page = sysconf(_SC_PAGESIZE), frame = getauxval(AT_MINSIGSTKSZ);
    const size_t size = 2 * (frame ? frame : 16384) + 8192;
    char *guard = (char *)mmap(nullptr, page + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    stack_t small = {guard + page, 0, size};
    MUST(mprotect(guard, page, PROT_NONE) | sigaltstack(&small, nullptr));
    struct sigaction action = {};
    action.sa_handler = [](int) { abort(); };
    action.sa_flags = SA_ONSTACK;
    sigaction(SIGSEGV, &action, nullptr);
    static void (*volatile again)() = [] { again(), again(); };
    again();
}

static sigjmp_buf recovery;

CASE(recovers_and_skips_exit) {
    start_driver();
    signal(SIGSEGV, [](int) { siglongjmp(recovery, 1); });
    if (!sigsetjmp(recovery, 1)) fault();
    _exit(0);
}

CASE(recovers_and_is_killed) {
    start_driver();
    signal(SIGSEGV, [](int) { siglongjmp(recovery, 1); });
    if (!sigsetjmp(recovery, 1)) fault();
    raise(SIGKILL);
}

CASE(skips_exit_in_the_handler) {
    start_driver();
    signal(SIGSEGV, [](int) { _exit(1); });
    fault();
}

CASE(raises_again_in_the_handler) {
    start_driver();
    struct sigaction action = {};
    action.sa_handler = [](int number) { raise(number); };
    action.sa_flags = SA_RESETHAND | SA_NODEFER;
    sigaction(SIGSEGV, &action, nullptr);
    fault();
}

CASE(prints_where_the_driver_is) {
    void *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit");
    Dl_info info;
    MUST(!dladdr(function, &info));
    printf("%s %s %d\n", info.dli_fname, info.dli_sname, info.dli_saddr == function);
}

// The cases from here on open `small_vulkan.cpp`, which is so destroyed before `session` is.
static const char *driver_path, *part_path;
static int call_driver(const char *name) { return ((int (*)())dlsym(dlopen(driver_path, RTLD_NOW), name))(); }

static struct Session {
    void (*close)() = [] {};
    ~Session() { close(); }
} session;

CASE(uses_the_driver_in_time) { call_driver("destroy"); }

CASE(uses_the_driver_late) {
    call_driver("destroy");
    session.close = [] { call_driver("destroy"); };
}

CASE(calls_code_that_the_driver_has_unloaded) {
    void *part = dlopen(part_path, RTLD_NOW);
    ((void (*)(void *))dlsym(dlopen(driver_path, RTLD_NOW), "own"))(part);
    session.close = (void (*)())dlsym(part, "destroy");
}

CASE(aborts_on_a_late_error) {
    call_driver("destroy");
    session.close = [] { call_driver("checked_destroy") ? abort() : void(); };
}

CASE(has_a_late_bug_of_its_own) {
    call_driver("destroy");
    session.close = fault;
}

static void compiling_worker() { call_driver("compile"); }

CASE(leaves_a_worker_in_the_driver) {
    std::thread(compiling_worker).detach();
    while (!call_driver("has_work")) usleep(1000);
}

// The exit has next to nothing left to do once the worker has crashed.
CASE(has_a_worker_crash_at_the_last_moment) {
    static std::atomic<bool> is_late, is_trying;
    call_driver("destroy");
    static auto destroy = (int (*)())dlsym(dlopen(driver_path, RTLD_NOW), "destroy");
    std::thread([] {
        while (!is_late) usleep(100);
        is_trying = true, destroy();
    }).detach();
    session.close = [] {
        // A slow exit earns the longest wait.
        usleep(200'000);
        for (is_late = true; !is_trying;) usleep(100);
        usleep(50'000);
    };
}

int main(int, char **argv) {
    driver_path = argv[2], part_path = driver_path ? argv[3] : nullptr;
    cases.at(argv[1])();
}
