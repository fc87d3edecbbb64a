// Programs for `lastcall memory`, on the API that BACKEND names. Usage: service SCENARIO [NUMBER]
#include BACKEND

#include <sys/wait.h>

#include <atomic>
#include <deque>
#include <fstream>
#include <map>
#include <string>
#include <thread>
#include <vector>

constexpr size_t KIB = 1 << 10, MIB = 1 << 20;
constexpr int REQUESTS = 100;
static long number;

// It is a macro, so that each use is a line of its own.
#ifdef IS_CUDA
#define TAKE(bytes) ({ Buffer made = 0; cuMemAlloc_v2(&made, bytes); made; })
#else
#define TAKE(bytes) clCreateBuffer(context, 0, bytes, nullptr, nullptr)
#endif

// Loads weights, and serves requests with a temporary and a cache that levels off.
template <class Function> void serve(Function on_request) {
    for (int layer = 0; layer < 16; layer++) TAKE(MIB);  // the weights
    std::deque<Buffer> cache;
    for (int request = 0; request < REQUESTS; request++) {
        Buffer temporary = TAKE(4 * MIB);  // the temporary
        if (cache.size() == 30) release(cache.front()), cache.pop_front();
        cache.push_back(TAKE(32 * KIB));  // the cache
        on_request();
        release(temporary);
        usleep(2000);
    }
}

void healthy() { serve([] {}); }
void leaks() { serve([] { TAKE(64 * KIB); }); }  // the leak

void frees_at_the_end() {
    std::vector<Buffer> kept;
    serve([&] { kept.push_back(TAKE(64 * KIB)); });  // kept to the end
    for (Buffer buffer : kept) release(buffer);
}

void frees_in_a_handler() {
    static Buffer kept = TAKE(MIB);
    atexit([] { release(kept); });
}

Buffer helper(size_t bytes) { return TAKE(bytes); }  // the helper

void leaks_through_a_helper() {
    for (int layer = 0; layer < 300; layer++) helper(256 * KIB);
    serve([] { helper(KIB); });  // the helper's caller
}

// It goes on until it is killed, and says when it has leaked for a while.
void never_ends() {
    for (int request = 0; request < 10000; request++, usleep(2000)) {
        release(TAKE(MIB));
        TAKE(KIB);  // the endless leak
        if (request == REQUESTS) printf("%d\n", getpid()), fflush(stdout);
    }
}

// It exits with NUMBER.
void asks_too_much() {
    Buffer large = TAKE(24 * MIB);  // held at the failure
    MUST(TAKE(MIB * MIB) != 0);  // too much
    release(large);
    TAKE(32 * MIB);
    exit(number);
}

void works_on_threads() {
    std::vector<std::thread> threads(4);
    for (auto &thread : threads) thread = std::thread([] {
        join_context();
        for (int round = 0; round < 500; round++) release(TAKE(KIB));
        TAKE(MIB);
    });
    for (auto &thread : threads) thread.join();
}

// Each number has a stack of its own. Stacks of different sizes are told apart more quickly.
void descend(long bits, int depth) {
    *static_cast<volatile char *>(alloca(16 * (bits % 64) + 1)) = 0;
    if (depth == 0) release(TAKE(1));
    else if (bits & 1) descend(bits / 2, depth - 1);
    else descend(bits / 2, depth - 1);
}

void has_many_stacks() {
    for (long bits = 0; bits < number; bits++) descend(bits, 16);
    TAKE(MIB);
}

// Makes NUMBER allocations, and prints the process's resident size after each tenth of them.
void churns() {
    for (long made = 1; made <= number; made++) {
        release(TAKE(64));
        if (made % (number / 10) != 0) continue;
        long size, resident;
        std::ifstream("/proc/self/statm") >> size >> resident;
        printf("%ld allocations: %ld KiB\n", made, resident * getpagesize() / 1024), fflush(stdout);
    }
}

#ifdef IS_CUDA
extern "C" {
int cuMemAllocManaged(Buffer *, size_t, unsigned);
int cuArray3DCreate_v2(void **, const void *);
// The stand-in for PyTorch's pool.
Buffer pool_take(size_t);
void pool_give(Buffer, size_t);
}

// It ends with 15 MiB on the first device, 32 on the second and 16 pinned.
void every_kind() {
    struct { size_t width = 256, height = 256, depth = 4; unsigned format = 0x20, channels = 4, flags = 0; } shape;
    Buffer buffer;
    void *handle;
    MUST(cuMemAllocAsync(&buffer, MIB, stream));
    MUST(cuMemHostAlloc(&handle, 2 * MIB, 0));
    TAKE(64 * MIB);
    MUST(tear_down());
    set_up();
    MUST(cuMemAllocAsync(&buffer, 32 * MIB, stream));
    MUST(cuMemFreeAsync(buffer, stream));
    MUST(cuMemAllocManaged(&buffer, 2 * MIB, 1));
    MUST(cuArray3DCreate_v2(&handle, &shape));
    MUST(cuMemHostAlloc(&handle, 16 * MIB, 0));
    // A release that the driver refuses changes nothing.
    buffer = TAKE(8 * MIB);
    MUST(cuStreamBeginCapture_v2(stream, 0));
    MUST(!release(buffer));
    cuStreamEndCapture(stream, &handle);
    MUST(cuDevicePrimaryCtxRetain(&context, 1));
    join_context();
    TAKE(32 * MIB);
}

// The pool grows only for the temporary, whose memory the leak then gets.
void leaks_in_a_pool() {
    for (int request = 0; request < REQUESTS; request++, usleep(2000)) {
        pool_give(pool_take(4 * MIB), 4 * MIB);
        pool_take(64 * KIB);  // the leak in the pool
    }
    if (number && !pool_take(MIB * MIB)) exit(number);  // too much for the pool
}
#else
// It ends with 7 MiB on the device, and 16 pinned.
void every_kind() {
    cl_image_format format = {CL_RGBA, CL_FLOAT};
    cl_image_desc shape = {CL_MEM_OBJECT_IMAGE2D, 256, 256};
    cl_buffer_region part = {0, KIB};
    MUST(!clCreateImage(context, 0, &format, &shape, nullptr, nullptr));
    Buffer retained = TAKE(2 * MIB), parent = TAKE(4 * MIB), gone = TAKE(8 * MIB);
    MUST(clRetainMemObject(retained) || release(retained));
    MUST(!clCreateSubBuffer(parent, 0, CL_BUFFER_CREATE_TYPE_REGION, &part, nullptr) || release(parent));
    Buffer last = clCreateSubBuffer(gone, 0, CL_BUFFER_CREATE_TYPE_REGION, &part, nullptr);
    MUST(release(gone) || release(last));
    MUST(!clCreateBuffer(context, CL_MEM_ALLOC_HOST_PTR, 16 * MIB, nullptr, nullptr));
}

extern "C" void *clSVMAlloc(cl_context, cl_ulong, size_t, cl_uint);
extern "C" void clSVMFree(cl_context, void *);

// When optimized, these end in a jump, so their calls seem to come from the driver.
__attribute__((optimize("O2"))) void release_when_done(cl_event, cl_int, void *buffer) { clReleaseMemObject(Buffer(buffer)); }
__attribute__((optimize("O2"))) void release_with_other(cl_mem, void *buffer) { clReleaseMemObject(Buffer(buffer)); }

// It ends with 1 MiB.
void releases_in_callbacks() {
    Buffer first = TAKE(2 * MIB);
    MUST(clSetMemObjectDestructorCallback(first, release_with_other, TAKE(4 * MIB)) || release(first));
    Event start = clCreateUserEvent(context, nullptr), done;
    MUST(clEnqueueMarkerWithWaitList(queue, 1, &start, &done));
    static std::atomic<bool> is_gone;
    Buffer second = TAKE(8 * MIB);
    MUST(clSetMemObjectDestructorCallback(second, [](cl_mem, void *) { is_gone = true; }, nullptr));
    MUST(clSetEventCallback(done, CL_COMPLETE, release_when_done, second) || clSetUserEventStatus(start, CL_COMPLETE));
    while (!is_gone) usleep(1000);
    TAKE(MIB);
}

void shares_memory() {
    clSVMFree(context, clSVMAlloc(context, CL_MEM_READ_WRITE, 4 * MIB, 0));
    MUST(!clSVMAlloc(context, CL_MEM_READ_WRITE, MIB, 0));
}
#endif

int main(int count, char **arguments) {
#define NAMED(function) {#function, function}
    std::map<std::string, void (*)()> scenarios = {
        NAMED(healthy), NAMED(leaks), NAMED(frees_at_the_end), NAMED(frees_in_a_handler), NAMED(leaks_through_a_helper),
        NAMED(never_ends), NAMED(asks_too_much), NAMED(works_on_threads), NAMED(has_many_stacks), NAMED(churns),
        NAMED(every_kind),
#ifdef IS_CUDA
        NAMED(leaks_in_a_pool),
#else
        NAMED(shares_memory), NAMED(releases_in_callbacks),
#endif
    };
    number = count > 2 ? atol(arguments[2]) : 0;
    // As with Python's `multiprocessing`, a forked child does the same work and ends with `_exit`.
    bool is_child = getenv("WITH_CHILD") && fork() == 0;
    set_up();
    scenarios.at(arguments[1])();
    if (is_child) _exit(0);
    wait(nullptr);
}
