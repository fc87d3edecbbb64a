// Ways in which a headless OpenGL program ends. Usage: egl main|global|elf|submitting|compiling
#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GLES3/gl31.h>
#include <unistd.h>

#include <atomic>
#include <string>
#include <thread>

#include "protect.h"

static void must(bool has_worked) {
    if (!has_worked) fprintf(stderr, "error %#x\n", eglGetError()), abort();
}

static EGLDisplay display;
static thread_local GLuint program;

// A new constant keeps the driver's caches from answering.
static void use_program(unsigned constant) {
    std::string text = "#version 310 es\nlayout(local_size_x = 64) in; layout(binding = 0) buffer Data { uint total; };"
                       "void main() { atomicAdd(total, " + std::to_string(constant) + "u); }";
    const char *source = text.c_str();
    glDeleteProgram(program);
    must(program = glCreateShaderProgramv(GL_COMPUTE_SHADER, 1, &source));
    glUseProgram(program);
}

// Gives the current thread a context of its own.
static void start_worker() {
    EGLint version[] = {EGL_CONTEXT_MAJOR_VERSION, 3, EGL_CONTEXT_MINOR_VERSION, 1, EGL_NONE};
    EGLContext context = eglCreateContext(display, EGL_NO_CONFIG_KHR, EGL_NO_CONTEXT, version);
    must(context && eglMakeCurrent(display, EGL_NO_SURFACE, EGL_NO_SURFACE, context));
    GLuint buffer;
    glGenBuffers(1, &buffer);
    glBindBufferBase(GL_SHADER_STORAGE_BUFFER, 0, buffer);
    glBufferData(GL_SHADER_STORAGE_BUFFER, 4, nullptr, GL_DYNAMIC_COPY);
    use_program(1);
}

static void start() {
    EGLDeviceEXT device;
    EGLint count;
    must(reinterpret_cast<PFNEGLQUERYDEVICESEXTPROC>(eglGetProcAddress("eglQueryDevicesEXT"))(1, &device, &count));
    display = eglGetPlatformDisplay(EGL_PLATFORM_DEVICE_EXT, device, nullptr);
    must(eglInitialize(display, nullptr, nullptr));
    start_worker();
    dprintf(STDOUT_FILENO, "%s\n", glGetString(GL_RENDERER));
}

static void submit() {
    glDispatchCompute(4, 1, 1);
    glFinish();
}

static void compile_another(unsigned constant) {
    use_program(constant);
    submit();
}

static void stop() {
    compile_another(getpid());
    EGLContext context = eglGetCurrentContext();
    must(eglMakeCurrent(display, EGL_NO_SURFACE, EGL_NO_SURFACE, EGL_NO_CONTEXT));
    must(eglDestroyContext(display, context));
    must(eglTerminate(display));
}

#include "endings.h"
