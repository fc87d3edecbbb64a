// Level Zero programs with one planted fault each, and legal ones that look like them.
// Usage: level_zero NAME
#include <level_zero/ze_api.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "must.h"

// `kernel void k(global int *out) { *out = 7; }`, one instruction of SPIR-V in each group.
static const uint32_t SPIRV[] = {
    0x07230203, 0x10000, 0, 9, 0,   0x20011, 4,   0x20011, 6,   0x3000e, 2, 2,   0x4000f, 6, 5, 'k',
    0x20013, 1,   0x40015, 2, 32, 0,   0x40020, 3, 5, 2,   0x40021, 4, 1, 3,   0x4002b, 2, 8, 7,
    0x50036, 1, 5, 0, 4,   0x30037, 3, 6,   0x200f8, 7,   0x3003e, 6, 8,   0x100fd,   0x10038,
};
enum { BYTES = 1 << 20 };

static ze_driver_handle_t driver;
static ze_device_handle_t device;
static ze_context_handle_t context;
static ze_command_list_handle_t list;
static ze_command_queue_handle_t queue;
static ze_module_handle_t module;
static ze_kernel_handle_t kernel;
static void *memory;
static sem_t signalled;
static void (*last_words)(void);
static const ze_command_queue_desc_t QUEUE = {ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC};
static const ze_device_mem_alloc_desc_t ON_DEVICE = {ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};

__attribute__((destructor)) static void elf_destructor(void) {
    if (last_words) last_words();
}

static void say(int status) { dprintf(STDOUT_FILENO, "%#x\n", status); }
static int allocate(void **made) { return zeMemAllocDevice(context, &ON_DEVICE, BYTES, 64, device, made); }
static int fill(void *address) { return zeCommandListAppendMemoryFill(list, address, "7", 1, 4, NULL, 0, NULL); }
static int query(void) { return zeDriverGet(&(uint32_t){0}, NULL); }
static int launch(void) { return zeCommandListAppendLaunchKernel(list, kernel, &(ze_group_count_t){1, 1, 1}, NULL, 0, NULL); }

static void start(void) {
    MUST(zeInit(0));
    MUST(zeDriverGet(&(uint32_t){1}, &driver));
    MUST(zeDeviceGet(driver, &(uint32_t){1}, &device));
    MUST(zeContextCreate(driver, &(ze_context_desc_t){ZE_STRUCTURE_TYPE_CONTEXT_DESC}, &context));
    MUST(zeCommandListCreateImmediate(context, device, &QUEUE, &list));
    MUST(allocate(&memory));
}

static void stop(void) {
    int status = zeCommandListDestroy(list);
    status |= zeMemFree(context, memory);
    say(status | zeContextDestroy(context));
}

// The driver survives late releases, but not in this order.
static void stop_context_first(void) {
    int status = zeContextDestroy(context);
    status |= zeMemFree(context, memory);
    say(status | zeCommandListDestroy(list));
}

static void build(void *argument) {
    ze_module_desc_t source = {ZE_STRUCTURE_TYPE_MODULE_DESC, NULL, ZE_MODULE_FORMAT_IL_SPIRV, sizeof SPIRV, (uint8_t *)SPIRV, ""};
    MUST(zeModuleCreate(context, device, &source, &module, NULL));
    MUST(zeKernelCreate(module, &(ze_kernel_desc_t){ZE_STRUCTURE_TYPE_KERNEL_DESC, .pKernelName = "k"}, &kernel));
    MUST(zeKernelSetGroupSize(kernel, 1, 1, 1));
    MUST(zeKernelSetArgumentValue(kernel, 0, sizeof argument, &argument));
}

static void unbuild(void) {
    MUST(zeKernelDestroy(kernel));
    MUST(zeModuleDestroy(module));
}

static void submit(void) {
    ze_command_list_handle_t recorded;
    MUST(zeCommandQueueCreate(context, device, &QUEUE, &queue));
    MUST(zeCommandListCreate(context, device, &(ze_command_list_desc_t){ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC}, &recorded));
    MUST(zeCommandListClose(recorded));
    MUST(zeCommandQueueExecuteCommandLists(queue, 1, &recorded, NULL));
}

static void *allocate_for_ever(void *unused) {
    for (void *own; !allocate(&own) && !zeMemFree(context, own);) sem_post(&signalled);
    return unused;
}

static void *query_once(void *unused) {
    for (query(), sem_post(&signalled);;) pause();
}

static void in_thread(void *(*body)(void *)) {
    MUST(pthread_create(&(pthread_t){0}, NULL, body, NULL));
    sem_wait(&signalled);
}

static void in_child(void (*body)(void)) {
    if (fork() == 0) body(), _exit(0);
    wait(NULL);
}

static void clean(void) { start(), stop(); }
static void say_query(void) { say(query()); }

int main(int argc, char **argv) {
#define IS(name) (argc == 2 && !strcmp(argv[1], #name))
    if (IS(protects_late)) MUST(zeInit(0));
    protect_if_asked();
    sem_init(&signalled, 0, 0);
    if (IS(forks_before_start)) in_child(clean);
    if (IS(stops_in_early_handler)) atexit(stop);
    start();
    void *other;

    if (IS(stops_in_early_handler)) return 0;
    if (IS(protects_late)) return last_words = stop_context_first, 0;
    if (IS(stops_in_timely_handler)) return atexit(stop);
    if (IS(stops_in_elf_destructor)) return last_words = stop, 0;
    if (IS(stops_context_first_in_elf_destructor)) return last_words = stop_context_first, 0;
    if (IS(exits_with_busy_workers)) return in_thread(allocate_for_ever), in_thread(allocate_for_ever), usleep(30000);
    if (IS(exits_with_queued_work)) return submit(), 0;
    if (IS(exits_with_appended_work)) return fill(memory);
    if (IS(exits_after_unawaited_work)) return submit(), fill(memory), usleep(400000);
    if (IS(holds_memory)) {
        const ze_host_mem_alloc_desc_t ON_HOST = {ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};
        ze_image_desc_t image = {ZE_STRUCTURE_TYPE_IMAGE_DESC, .type = ZE_IMAGE_TYPE_2D, .width = 1024, .height = 1024, .depth = 1};
        image.format = (ze_image_format_t){ZE_IMAGE_FORMAT_LAYOUT_32, ZE_IMAGE_FORMAT_TYPE_FLOAT};
        ze_context_handle_t brief;
        MUST(zeContextCreate(driver, &(ze_context_desc_t){ZE_STRUCTURE_TYPE_CONTEXT_DESC}, &brief));
        MUST(zeMemAllocDevice(brief, &ON_DEVICE, 16 * BYTES, 64, device, &other));
        MUST(zeContextDestroy(brief));
        MUST(allocate(&other) || zeMemFree(context, other));
        MUST(zeMemAllocShared(context, &ON_DEVICE, &ON_HOST, 2 * BYTES, 64, device, &other));
        MUST(zeImageCreate(context, device, &image, &(ze_image_handle_t){0}));
        return zeMemAllocHost(context, &ON_HOST, 8 * BYTES, 64, &other);
    }
    if (IS(leaks_everything)) {
        ze_event_pool_handle_t pool;
        build(memory);
        submit();
        MUST(zeFenceCreate(queue, &(ze_fence_desc_t){ZE_STRUCTURE_TYPE_FENCE_DESC}, &(ze_fence_handle_t){0}));
        MUST(zeEventPoolCreate(context, &(ze_event_pool_desc_t){ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, .count = 1}, 0, NULL, &pool));
        MUST(zeEventCreate(pool, &(ze_event_desc_t){ZE_STRUCTURE_TYPE_EVENT_DESC}, &(ze_event_handle_t){0}));
        return zeCommandQueueSynchronize(queue, UINT64_MAX);
    }

    if (IS(leaks_memory)) MUST(allocate(&other));
    if (IS(fills_freed_memory)) allocate(&other), zeMemFree(context, other), say(fill((char *)other + 8));
    if (IS(frees_twice)) allocate(&other), zeMemFree(context, other), say(zeMemFree(context, other));
    if (IS(launches_freed_argument)) allocate(&other), build(other), zeMemFree(context, other), say(launch()), unbuild();
    if (IS(launches)) build(memory), say(launch()), unbuild();
    if (IS(launches_without_module)) build(memory), zeModuleDestroy(module), say(launch());
    if (IS(makes_a_bad_call)) say(zeMemAllocDevice(context, &ON_DEVICE, SIZE_MAX / 2, 64, device, &other));
    if (IS(exits_with_idle_thread)) in_thread(query_once);
    if (IS(calls_after_fork)) in_child(say_query);
    for (int round = 0; IS(reuses_addresses) && round < 20; round++) {
        MUST(zeMemFree(context, memory));
        MUST(allocate(&memory));
        MUST(fill(memory));
    }
    if (IS(copies_from_where_memory_was)) {
        MUST(zeMemAllocHost(context, &(ze_host_mem_alloc_desc_t){ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC}, BYTES, 4096, &other));
        MUST(zeMemFree(context, other));
        // This fails if the C library has kept the pages, which does as well.
        mmap(other, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
        MUST(zeCommandListAppendMemoryCopy(list, memory, other, 4, NULL, 0, NULL));
    }
    stop();
    if (IS(uses_destroyed_list)) say(fill(&other));
    while (IS(hangs)) pause();
}
