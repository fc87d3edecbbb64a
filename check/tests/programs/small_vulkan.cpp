// Passes for a driver of Vulkan, which has state that its exit handler destroys.
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>

static int table;
static int *volatile state = &table;
static std::atomic<bool> is_busy;
static void *part;

static struct Driver {
    ~Driver() {
        state = nullptr;
        if (part) dlclose(part);
        if (is_busy) ++*state;
    }
} driver;

extern "C" {
void vk_icdGetInstanceProcAddr() {}
int destroy() { return ++*state; }
int checked_destroy() { return !state; }
void own(void *library) { part = library; }
int has_work() { return is_busy; }

void compile() {
    for (is_busy = true;;) pause();
}
}
