/* The gate, callbacks, polling, and the ends of a process. */
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <unistd.h>
#ifdef _WIN32
#include <windows.h>
#define dlopen(name, flags) (void *)LoadLibraryA(name)
#define dlsym(module, name) (void *)GetProcAddress(module, name)
#define dlclose(module) !FreeLibrary(module)
#define is_loaded(name) GetModuleHandleA(name)
#else
#include <dlfcn.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#define is_loaded(name) dlopen(name, RTLD_NOW | RTLD_NOLOAD)
#endif

#include "expect.h"

static lastcall_id runtime, object;
static sem_t signalled;
static pthread_t main_thread;

static void await_signal(void) {
    while (sem_wait(&signalled) != 0) {}
}

static pthread_t spawn(void *(*body)(void *)) {
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, body, NULL) == 0);
    return thread;
}

static void *wait_for_closing(void *unused) {
    FAILS(lastcall_leave(object), NOT_ENTERED, "no pass");
    while (lastcall_enter(runtime, NULL) == LASTCALL_OK) {
        OK(lastcall_leave(runtime));
        sched_yield();
    }
    return unused;
}

static void shutdown_waits_for_passes(void) {
    runtime = create(NULL);
    object = add(runtime, named("a", NULL));
    void *handle;
    for (int depth = 0; depth < 20; depth++) OK(lastcall_enter(object, &handle));
    EXPECT(strcmp(handle, "a") == 0);
    FAILS(lastcall_shutdown(runtime, NULL), INCOMPLETE, "incomplete");
    pthread_join(spawn(wait_for_closing), NULL);
    EXPECT(!strstr(lastcall_last_error(), "lastcall_enter"));

    OK(lastcall_enter(runtime, NULL));
    OK(lastcall_leave(runtime));
    OK(lastcall_drop(object));
    for (int depth = 0; depth < 20; depth++) {
        RELEASED("");
        OK(lastcall_leave(object));
    }
    OK(lastcall_shutdown(runtime, NULL));
    RELEASED("a");
}

static atomic_int registered, released;

static int32_t count_release(void *block) {
    free(block);
    released++;
    return 0;
}

static void *churn(void *unused) {
    for (int round = 0; lastcall_enter(runtime, NULL) == LASTCALL_OK; round++) {
        lastcall_object block = named("block", &object);
        block.handle = malloc(1), block.release = count_release;
        lastcall_id id = add(runtime, block);
        registered++;
        if (round % 3 == 0) OK(lastcall_drop(id));
        if (round % 3 == 1) {
            OK(lastcall_disown(id, NULL));
            count_release(block.handle);
        }
        OK(lastcall_leave(runtime));
        if (round == 300) sem_post(&signalled);
    }
    return unused;
}

static void busy_threads_lose_no_object(void) {
    runtime = create(NULL);
    object = add(runtime, named("a", NULL));
    pthread_t workers[4];
    for (int i = 0; i < 4; i++) workers[i] = spawn(churn);
    for (int i = 0; i < 4; i++) await_signal();
    OK(lastcall_shutdown(runtime, NULL));
    for (int i = 0; i < 4; i++) pthread_join(workers[i], NULL);
    EXPECT(registered > 1200 && released == registered);
    RELEASED("a");
}

static void note_callback(void *name, lastcall_status status, int32_t result) {
    const char *where = pthread_equal(pthread_self(), main_thread) ? "host" : "library";
    sprintf(strchr(journal, 0), "%s:%d:%d:%s ", (char *)name, status, result, where);
    sem_post(&signalled);
}

static lastcall_id add_callback(const char *name) {
    lastcall_id id;
    OK(lastcall_add_callback(runtime, note_callback, (void *)name, &id));
    return id;
}

static void callback_runs_exactly_once(void) {
    runtime = create(NULL);
    lastcall_id completed = add_callback("a"), dropped = add_callback("b"), late = add_callback("c");
    OK(lastcall_complete(completed, -5));
    FAILS(lastcall_complete(completed, 0), INVALID_ID, "given back already");
    await_signal();
    OK(lastcall_drop(dropped));
    OK(lastcall_shutdown(runtime, NULL));
    OK(lastcall_complete(late, 0));
    FAILS(lastcall_add_callback(runtime, note_callback, "d", &late), SHUT_DOWN, "shut down");
    RELEASED("a:0:-5:library b:2:0:library c:1:0:library ");
}

static int32_t note_on_host(void *name) {
    EXPECT(pthread_equal(pthread_self(), main_thread));
    return note(name);
}

static int32_t note_elsewhere(void *name) {
    EXPECT(!pthread_equal(pthread_self(), main_thread));
    return note(name);
}

static void *complete_as_a_driver(void *unused) {
    OK(lastcall_complete(object, 7));
    return unused;
}

static void serve_as_host(const lastcall_settings *settings, void (*await_wake)(void)) {
    runtime = create(settings);
    object = add_callback("a");
    pthread_join(spawn(complete_as_a_driver), NULL);
    await_wake();
    RELEASED("");
    OK(lastcall_poll(runtime));
    RELEASED("a:0:7:host ");

    *journal = 0;
    lastcall_object own = named("b", NULL), plain = named("c", NULL);
    own.release = note_on_host;
    plain.release = note_elsewhere, plain.flags = LASTCALL_ANY_THREAD;
    OK(lastcall_drop(add(runtime, own)));
    await_wake();
    RELEASED("");
    OK(lastcall_poll(runtime));
    RELEASED("b");

    add(runtime, own);
    add(runtime, plain);
    object = add_callback("d");
    OK(lastcall_shutdown(runtime, NULL));
    RELEASED("bd:1:0:host cb");
}

#ifndef _WIN32
static int event_fd;

static void read_event_fd(void) {
    uint64_t count;
    EXPECT(read(event_fd, &count, sizeof count) == sizeof count && count == 1);
}

static void host_is_woken_by_a_descriptor(void) {
    event_fd = eventfd(0, 0);
    serve_as_host(&(lastcall_settings){sizeof(lastcall_settings), .wake_fd = event_fd}, read_event_fd);
}
#endif

static sem_t woken;

static void wake(void *semaphore) { sem_post(semaphore); }

static void await_wake(void) {
    while (sem_wait(&woken) != 0) {}
}

static void host_is_woken_by_a_function_until_shutdown(void) {
    sem_init(&woken, 0, 0);
    lastcall_settings settings = {sizeof settings, .wake = wake, .wake_data = &woken};
    serve_as_host(&settings, await_wake);
    while (sem_trywait(&woken) == 0) {}
    OK(lastcall_complete(object, 0));
    EXPECT(sem_trywait(&woken) != 0);
}

/* What the journal must hold when the handlers that are older than the guard run. */
static const char *due_at_exit;
static lastcall_status late_entry = LASTCALL_SHUT_DOWN;

static void vendor_handler(void) { RELEASED(due_at_exit); }

__attribute__((destructor)) static void look_back(void) {
    if (!due_at_exit) return;
    RELEASED(due_at_exit);
    EXPECT(lastcall_enter(object, NULL) == late_entry);
    EXPECT(lastcall_enter(create(NULL), NULL) == LASTCALL_SHUT_DOWN);
    OK(lastcall_drop(object));
}

static void leave_to_the_guard(uint32_t exit_mode, const char *due) {
    runtime = create(&(lastcall_settings){sizeof(lastcall_settings), .exit_mode = exit_mode});
    lastcall_object parent = named("a", NULL);
    object = add(runtime, parent);
    add(runtime, named("b", &object));
    OK(lastcall_drop(runtime));
    due_at_exit = due;
    atexit(vendor_handler);
}

static void guard_runs_before_newer_handlers(void) { leave_to_the_guard(0, "ba"); }
static void guard_can_only_drain(void) { leave_to_the_guard(LASTCALL_EXIT_DRAIN, ""); }

static void guard_can_be_off(void) {
    leave_to_the_guard(LASTCALL_EXIT_OFF, "");
    late_entry = LASTCALL_OK;
}

static void *exit_as_a_stranger(void *unused) {
    (void)unused;
    puts("passed");
    exit(0);
}

static void rearmed_guard_covers_a_stranger(void) {
    leave_to_the_guard(0, "ba");
    OK(lastcall_rearm_guard());
    pthread_join(spawn(exit_as_a_stranger), NULL);
}

static void watch_rearms_the_guard(void) {
    lastcall_id watch;
    OK(lastcall_watch_guard(&watch));
    leave_to_the_guard(0, "ba");
    OK(lastcall_drop(watch));
    pthread_join(spawn(exit_as_a_stranger), NULL);
}

#ifndef _WIN32
static void forked_child_releases_nothing(void) {
    runtime = create(NULL);
    object = add(runtime, named("a", NULL));
    OK(lastcall_enter(object, NULL));
    pid_t child = fork();
    OK(lastcall_leave(object));
    if (child == 0) {
        FAILS(lastcall_enter(object, NULL), FORKED, "fork");
        FAILS(lastcall_drop(object), FORKED, "fork");
        FAILS(lastcall_shutdown(runtime, NULL), FORKED, "fork");
        object = add(create(NULL), named("own", NULL));
        due_at_exit = "own";
        exit(0);
    }
    int status;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    OK(lastcall_shutdown(runtime, NULL));
    RELEASED("a");
}
#endif

static void *open_module(const char *name, const char *symbol, void **function) {
    void *module = dlopen(name, RTLD_NOW);
    EXPECT(module && (*function = dlsym(module, symbol)));
    return module;
}

static void registered_functions_survive_dlclose(void) {
    lastcall_settings settings = {.size = sizeof settings};
    lastcall_object described = named("a", NULL);
    lastcall_callback callback;
    void *unused, *modules[] = {
        open_module("module0.so", "wake", &unused),
        open_module("module1.so", "wake", (void **)&settings.wake),
        open_module("module2.so", "drain", (void **)&described.drain),
        open_module("module3.so", "release", (void **)&described.release),
        open_module("module4.so", "callback", (void **)&callback),
    };
    described.handle = journal;
    runtime = create(&settings);
    add(runtime, described);
    OK(lastcall_add_callback(runtime, callback, journal, &object));
    for (int i = 0; i < 5; i++) EXPECT(dlclose(modules[i]) == 0);
    EXPECT(!is_loaded("module0.so"));
    OK(lastcall_shutdown(runtime, NULL));
    RELEASED("drain callback release");
}

int main(int argc, char **argv) {
    main_thread = pthread_self();
    sem_init(&signalled, 0, 0);
    CASE(shutdown_waits_for_passes);
    CASE(busy_threads_lose_no_object);
    CASE(callback_runs_exactly_once);
    CASE(host_is_woken_by_a_function_until_shutdown);
    CASE(guard_runs_before_newer_handlers);
    CASE(guard_can_only_drain);
    CASE(guard_can_be_off);
    CASE(rearmed_guard_covers_a_stranger);
    CASE(watch_rearms_the_guard);
#ifndef _WIN32
    CASE(host_is_woken_by_a_descriptor);
    CASE(forked_child_releases_nothing);
#endif
    CASE(registered_functions_survive_dlclose);
    return 2;
}
