// OpenCL's shared allocations and mappings. Usage: shared_memory NAME
#include <string>

#include "opencl.h"

extern "C" {
void *clSVMAlloc(cl_context, cl_ulong, size_t, cl_uint);
void clSVMFree(cl_context, void *);
cl_int clEnqueueSVMFree(cl_command_queue, cl_uint, void **, void *, void *, cl_uint, void *, void *);
}

int main(int, char **argv) {
    std::string name = argv[1];
    set_up();
    if (name.find("shared") != name.npos) {
        void *direct = clSVMAlloc(context, CL_MEM_READ_WRITE, 4096, 0), *queued = clSVMAlloc(context, CL_MEM_READ_WRITE, 64, 0);
        MUST(!direct || clEnqueueSVMFree(queue, 1, &queued, nullptr, nullptr, 0, nullptr, nullptr));
        if (name == "frees_shared") clSVMFree(context, direct);
    } else {
        Buffer buffer = allocate();
        for (int round = 0; round < 2; round++) {
            void *mapped = clEnqueueMapBuffer(queue, buffer, CL_TRUE, CL_MAP_READ, 0, 64, 0, nullptr, nullptr, nullptr);
            if (round == 0 || name == "unmaps") MUST(clEnqueueUnmapMemObject(queue, buffer, mapped, 0, nullptr, nullptr));
        }
        MUST(finish());
        MUST(release(buffer));
    }
    MUST(finish());
    MUST(tear_down());
}
