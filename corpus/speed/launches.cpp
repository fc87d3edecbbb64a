// Times launches before and after `lastcall_protect()`, for `speed.py`. DEVICE is a header of `generated/`.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <string>
#include <vector>

#define TRY(call) \
    if (int failure = (call)) return failure

#include DEVICE
#include "protect.h"

// A batch is shorter than the driver's queue, so the device's time does not count.
constexpr int BATCH = 200, BATCHES = 150;

static double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

static int print_launch_time(Job &job) {
    std::vector<double> times;
    for (int batch = 0, value; batch < BATCHES; batch++) {
        double start = now();
        for (int count = 0; count < BATCH; count++) TRY(launch(job, 0));
        times.push_back((now() - start) / BATCH);
        TRY(read_counter(job, value));
    }
    return printf("%g\n", *std::min_element(times.begin(), times.end())) < 0;
}

int main() {
    Job job{};
    TRY(open_device());
    TRY(make(job));
    TRY(print_launch_time(job));
    protect_if_asked();
    TRY(print_launch_time(job));
    printf("%f\n", now());
}
