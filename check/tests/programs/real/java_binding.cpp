// The native half of Host.java. Its callback attaches to the JVM, which blocks for good once that has ended.
#include <jni.h>

#include <thread>

#include "../opencl.h"

static JavaVM *machine;

extern "C" JNIEXPORT void Java_Host_callLater(JNIEnv *java, jclass) {
    protect_if_asked();
    java->GetJavaVM(&machine);
    set_up();
    cl_event go = clCreateUserEvent(context, nullptr);
    MUST(clEnqueueBarrierWithWaitList(queue, 1, &go, nullptr));
    when_done([] {
        void *attached;
        machine->AttachCurrentThreadAsDaemon(&attached, nullptr);
    });
    std::thread([go] {
        sleep(5);
        dprintf(STDOUT_FILENO, "the exit has waited for seconds\n");
        clSetUserEventStatus(go, CL_COMPLETE);
    }).detach();
}
