// Prints the time of a step beside a crowd. Usage: crowds alive|pending SIZE
// The step makes a buffer, fills it, waits, and releases it.
#include <chrono>
#include <string>

#include "../opencl.h"

int main(int, char **argv) {
    const int steps = 5000;
    static int value;
    set_up();
    Event gate = clCreateUserEvent(context, nullptr);
    cl_command_queue stalled = clCreateCommandQueue(context, device, 0, nullptr);
    MUST(clEnqueueMarkerWithWaitList(stalled, 1, &gate, nullptr));
    Buffer other = allocate();
    for (int i = atoi(argv[2]); i > 0; i--) {
        if (argv[1] == std::string("alive")) MUST(!allocate());
        if (argv[1] == std::string("pending"))
            MUST(clEnqueueWriteBuffer(stalled, other, CL_FALSE, 0, sizeof value, &value, 0, nullptr, nullptr));
    }
    auto began = std::chrono::steady_clock::now();
    for (int i = 0; i < steps; i++) {
        Buffer buffer = allocate();
        MUST(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, sizeof value, &value, 0, nullptr, nullptr));
        MUST(finish() | release(buffer));
    }
    printf("ns %ld\n", (long)((std::chrono::steady_clock::now() - began) / std::chrono::nanoseconds(steps)));
    fflush(stdout);
    _exit(0);
}
