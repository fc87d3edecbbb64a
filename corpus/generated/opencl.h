// The stage's device, on OpenCL. Each function returns zero or an error.
#pragma once
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

static cl_device_id device;
static cl_context context;
static cl_program program;

// What one owner or worker has to itself.
struct Job {
    cl_command_queue queue;
    cl_kernel kernel;
    cl_mem counter;
    int expected;
};

static int compile(cl_program &built, const std::string &comment) {
    std::string text = "kernel void add(global volatile int *counter, uint turns) {"
                       "    for (uint turn = 0; turn < turns; turn++) counter[1] = turn;"
                       "    counter[0] += 1;"
                       "} constant int unique = " + comment + ";";
    const char *source = text.c_str();
    int error;
    built = clCreateProgramWithSource(context, 1, &source, nullptr, &error);
    return error ? error : clBuildProgram(built, 0, nullptr, "", nullptr, nullptr);
}

static int open_device() {
    cl_platform_id platform;
    int error;
    TRY(clGetPlatformIDs(1, &platform, nullptr));
    TRY(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr));
    context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, &error);
    return error ? error : compile(program, "0");
}

static int close_device() { return clReleaseProgram(program) | clReleaseContext(context); }

static int make(Job &job) {
    int errors[3], zeros[2] = {};
    job.queue = clCreateCommandQueue(context, device, 0, errors);
    job.kernel = clCreateKernel(program, "add", errors + 1);
    job.counter = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof zeros, zeros, errors + 2);
    return errors[0] | errors[1] | errors[2] | clRetainContext(context);
}

static int release(Job &job) {
    TRY(clFinish(job.queue));
    TRY(clReleaseKernel(job.kernel));
    TRY(clReleaseMemObject(job.counter));
    TRY(clReleaseCommandQueue(job.queue));
    return clReleaseContext(context);
}

static int launch(Job &job, unsigned turns) {
    size_t one = 1;
    TRY(clSetKernelArg(job.kernel, 0, sizeof job.counter, &job.counter));
    TRY(clSetKernelArg(job.kernel, 1, sizeof turns, &turns));
    TRY(clEnqueueNDRangeKernel(job.queue, job.kernel, 1, nullptr, &one, &one, 0, nullptr, nullptr));
    return clFlush(job.queue);
}

static int read_counter(Job &job, int &value) {
    return clEnqueueReadBuffer(job.queue, job.counter, CL_TRUE, 0, sizeof value, &value, 0, nullptr, nullptr);
}

static int when_done(Job &job, void (*callback)()) {
    cl_event event;
    auto run = [](cl_event, cl_int, void *function) { reinterpret_cast<void (*)()>(function)(); };
    TRY(clEnqueueMarkerWithWaitList(job.queue, 0, nullptr, &event));
    TRY(clSetEventCallback(event, CL_COMPLETE, run, reinterpret_cast<void *>(callback)));
    return clFlush(job.queue) | clReleaseEvent(event);
}

// Makes a buffer and releases it, and waits to hear that it has really gone.
static int allocate(Job &) {
    int error;
    auto gone = new std::atomic<bool>(false);
    cl_mem buffer = clCreateBuffer(context, 0, 1 << 20, nullptr, &error);
    TRY(error);
    TRY(clSetMemObjectDestructorCallback(buffer, [](cl_mem, void *gone) { *static_cast<std::atomic<bool> *>(gone) = true; }, gone));
    TRY(clReleaseMemObject(buffer));
    while (!*gone) usleep(100);
    delete gone;
    return 0;
}

static int build(Job &, unsigned unique) {
    cl_program built;
    TRY(compile(built, std::to_string(unique)));
    return clReleaseProgram(built);
}
