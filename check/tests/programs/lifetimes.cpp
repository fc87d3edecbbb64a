// OpenCL objects and callbacks that end in the middle of `main`. Usage: lifetimes NAME [PLUGIN]
// Built as a library, it is that plugin.
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <semaphore.h>
#include <time.h>

#include <string>
#include <thread>

#include "must.h"

#ifdef LIBRARY
extern "C" void set_callback(cl_event event) {
    MUST(clSetEventCallback(event, CL_COMPLETE, [](cl_event, cl_int, void *called) { sem_post((sem_t *)called); },
                            dlsym(RTLD_DEFAULT, "called")));
}
#else
sem_t called;
static cl_context context;
static cl_command_queue queue;

static bool is_called_soon() {
    timespec limit = {time(nullptr) + 20, 0};
    return sem_timedwait(&called, &limit) == 0;
}

int main(int, char **argv) {
    std::string name = argv[1];
    cl_platform_id platform;
    cl_device_id device;
    sem_init(&called, 0, 0);
    MUST(clGetPlatformIDs(1, &platform, nullptr));
    MUST(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr));
    context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
    queue = clCreateCommandQueue(context, device, 0, nullptr);
    cl_mem buffer = clCreateBuffer(context, 0, 64, nullptr, nullptr);
    cl_event gate = clCreateUserEvent(context, nullptr);
    static int value;

    if (name == "releases_all_with_work_in_flight") {
        MUST(clSetContextDestructorCallback(context, [](cl_context, void *) { sem_post(&called); }, nullptr));
        MUST(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, sizeof value, &value, 1, &gate, nullptr));
        MUST(clReleaseMemObject(buffer) | clReleaseCommandQueue(queue) | clReleaseContext(context));
        MUST(clSetUserEventStatus(gate, CL_COMPLETE) | clReleaseEvent(gate));
        puts(is_called_soon() ? "the context is gone" : "the context lives on");
        return 0;
    }
    if (name == "allocates_on_two_threads") {
        auto work = [] {
            for (int round = 0; round < 50; round++) MUST(clReleaseMemObject(clCreateBuffer(context, 0, 64, nullptr, nullptr)));
        };
        std::thread first(work), second(work);
        first.join(), second.join();
        MUST(clReleaseCommandQueue(queue));
    } else if (name == "releases_the_queue_in_a_callback") {
        cl_mem other = clCreateBuffer(context, 0, 64, nullptr, nullptr);
        MUST(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, sizeof value, &value, 0, nullptr, nullptr));
        MUST(clSetMemObjectDestructorCallback(other, [](cl_mem, void *) { MUST(clReleaseCommandQueue(queue)); }, nullptr));
        MUST(clReleaseMemObject(other));
    } else {
        void *plugin = dlopen(argv[2], RTLD_NOW);
        MUST(!plugin);
        cl_event marker;
        MUST(clEnqueueMarkerWithWaitList(queue, 1, &gate, &marker));
        ((void (*)(cl_event))dlsym(plugin, "set_callback"))(marker);
        if (name == "closes_the_plugin_early") dlclose(plugin);
        MUST(clSetUserEventStatus(gate, CL_COMPLETE) | clFinish(queue));
        MUST(!is_called_soon());
        if (name == "closes_the_plugin_in_time") dlclose(plugin);
        MUST(clReleaseEvent(marker) | clReleaseCommandQueue(queue));
    }
    MUST(clReleaseEvent(gate) | clReleaseMemObject(buffer) | clReleaseContext(context));
}
#endif
