// Times a step beside a crowd of OpenCL objects that are alive, or of commands that wait.
// The step makes a buffer, fills it, waits, and releases it. Usage: crowds alive|pending SIZE
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>

static cl_context context;

static double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

static cl_mem allocate() { return clCreateBuffer(context, 0, 64, nullptr, nullptr); }

static void fill(cl_command_queue queue, cl_mem buffer) {
    static int value;
    if (clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, sizeof value, &value, 0, nullptr, nullptr)) abort();
}

int main(int, char **arguments) {
    cl_platform_id platform;
    cl_device_id device;
    clGetPlatformIDs(1, &platform, nullptr);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr);
    context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, nullptr);
    cl_command_queue stalled = clCreateCommandQueue(context, device, 0, nullptr);
    cl_event never = clCreateUserEvent(context, nullptr);
    clEnqueueMarkerWithWaitList(stalled, 1, &never, nullptr);
    cl_mem other = allocate();
    for (int i = atoi(arguments[2]); i > 0; i--) arguments[1] == std::string("alive") ? (void)allocate() : fill(stalled, other);

    const int steps = 5000;
    double start = now();
    for (int i = 0; i < steps; i++) {
        cl_mem buffer = allocate();
        fill(queue, buffer);
        if (clFinish(queue) || clReleaseMemObject(buffer)) abort();
    }
    double step = (now() - start) / steps;
    printf("%.9f %.9f %.9f\n", step, step, now());
    fflush(stdout);
    _exit(0);
}
