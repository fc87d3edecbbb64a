// Stands in for PyTorch: libc10 with -DPROFILER, and otherwise libc10_cuda, whose pool has the profiler told.
#include <cstdio>
#include <vector>

namespace c10 {
struct Device { signed char type, index; };
void reportMemoryUsageToProfiler(void *, long, size_t, size_t, Device);
void reportOutOfMemoryToProfiler(long, size_t, size_t, Device);
}

#ifdef PROFILER
static long heard;
void c10::reportMemoryUsageToProfiler(void *, long, size_t, size_t, Device) { heard++; }
void c10::reportOutOfMemoryToProfiler(long, size_t, size_t, Device) { heard++; }
__attribute__((destructor)) static void say() { if (heard) std::printf("the profiler heard %ld\n", heard); }
#else
extern "C" int cuMemAlloc_v2(char **, size_t);

constexpr size_t SEGMENT = 6 << 20;
constexpr c10::Device GPU = {1, 0};
static std::vector<std::pair<char *, size_t>> segments;

// Only the last block of a segment can come back.
extern "C" char *pool_take(size_t bytes) {
    for (auto &[start, used] : segments) {
        if (used + bytes > SEGMENT) continue;
        c10::reportMemoryUsageToProfiler(start + used, bytes, 0, 0, GPU);
        return start + (used += bytes) - bytes;
    }
    char *start;
    // The first try fails, as it does when a real pool has to free its idle segments first.
    cuMemAlloc_v2(&start, size_t(1) << 41);
    if (cuMemAlloc_v2(&start, bytes > SEGMENT ? bytes : SEGMENT)) return c10::reportOutOfMemoryToProfiler(bytes, 0, 0, GPU), nullptr;
    return segments.push_back({start, 0}), pool_take(bytes);
}

extern "C" void pool_give(char *block, size_t bytes) {
    for (auto &[start, used] : segments) used -= start + used == block + bytes ? bytes : 0;
    c10::reportMemoryUsageToProfiler(block, -bytes, 0, 0, GPU);
}
#endif
