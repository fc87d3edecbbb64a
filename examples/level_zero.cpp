// A global that owns objects of Level Zero, and a worker that outlives `main`.
//
// With plain destructors the global would be released after the driver's exit handlers, and
// under the worker. Here the exit guard stops the worker and releases in order before that.
//
//   c++ -std=c++17 level_zero.cpp $(pkg-config --cflags --libs lastcall) -lze_loader -pthread
#include <level_zero/ze_api.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <lastcall.hpp>
#include <thread>

constexpr size_t bytes = 4096;

static void check(ze_result_t result) {
    if (result == ZE_RESULT_SUCCESS) return;
    std::fprintf(stderr, "Level Zero gave %#x\n", result);
    std::exit(1);
}

// A free needs the context too, so the handle in the graph is a pointer to both.
struct Memory {
    ze_context_handle_t context;
    void *address;
};

static ze_result_t free_memory(Memory *memory) {
    ze_result_t result = zeMemFree(memory->context, memory->address);
    delete memory;
    return result;
}

static ze_result_t drain(ze_command_queue_handle_t queue) { return zeCommandQueueSynchronize(queue, UINT64_MAX); }

static struct Engine {
    lastcall::Runtime runtime;
    lastcall::Object<ze_context_handle_t> context;
    lastcall::Object<ze_command_queue_handle_t> queue;
    lastcall::Object<Memory *> memory;
    lastcall::Object<ze_command_list_handle_t> fill;

    void open() {
        uint32_t one = 1;
        ze_driver_handle_t driver;
        ze_device_handle_t device;
        check(zeInit(0));
        check(zeDriverGet(&one, &driver));
        check(zeDeviceGet(driver, &one, &device));

        ze_context_desc_t plain_context{ZE_STRUCTURE_TYPE_CONTEXT_DESC};
        ze_context_handle_t raw_context;
        check(zeContextCreate(driver, &plain_context, &raw_context));
        context = runtime.add<zeContextDestroy>(raw_context, "context");

        ze_command_queue_desc_t plain_queue{ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC};
        ze_command_queue_handle_t raw_queue;
        check(zeCommandQueueCreate(raw_context, device, &plain_queue, &raw_queue));
        queue = runtime.add<zeCommandQueueDestroy, drain>(raw_queue, "queue", {context.id()});

        ze_device_mem_alloc_desc_t plain_memory{ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
        void *address;
        check(zeMemAllocDevice(raw_context, &plain_memory, bytes, 64, device, &address));
        memory = runtime.add<free_memory>(new Memory{raw_context, address}, "memory", {context.id()});

        // The list refers to the memory and runs in the queue, so it goes before both.
        ze_command_list_desc_t plain_list{ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC};
        ze_command_list_handle_t list;
        check(zeCommandListCreate(raw_context, device, &plain_list, &list));
        fill = runtime.add<zeCommandListDestroy>(list, "fill", {queue.id(), memory.id()});
        check(zeCommandListAppendMemoryFill(list, address, "7", 1, bytes, nullptr, 0, nullptr));
        check(zeCommandListClose(list));

        // The driver has now registered its exit handlers, and the guard must run before them.
        lastcall_rearm_guard();
    }
} engine;

static std::atomic<int> rounds;

// The worker keeps an id, which stays safe to use after the global's destructor has run.
static void work(lastcall_id fill, ze_command_queue_handle_t queue) {
    // A pass on the list covers its ancestors too.
    while (lastcall::Pass<ze_command_list_handle_t> pass{fill}) {
        ze_command_list_handle_t list = pass.get();
        check(zeCommandQueueExecuteCommandLists(queue, 1, &list, nullptr));
        check(drain(queue));
        rounds++;
    }
}

int main() {
    engine.open();
    std::thread(work, engine.fill.id(), engine.queue.enter().get()).detach();
    while (rounds < 10) std::this_thread::yield();
}
