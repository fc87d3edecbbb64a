/* Calls every function of lastcall.h, sets every field, and meets every status but INTERNAL. */
#include <lastcall.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: not so: %s\n", __LINE__, #condition), _Exit(1)))
#define OK(call) EXPECT((call) == LASTCALL_OK)

/* An object's handle is its name, which its release appends here. */
static char released[16];

static int32_t release(void *name) {
    strcat(released, name);
    return 0;
}

static int32_t fail(void *name) { return name ? 3 : 4; }

static int32_t pending_once(void *name) {
    static int polls;
    return name && polls++ == 0 ? LASTCALL_PENDING : 0;
}

static lastcall_object named(char *name, const lastcall_id *parent) {
    lastcall_object object = {.size = sizeof object, .handle = name, .release = release};
    object.parents = parent;
    object.parent_count = parent ? 1 : 0;
    return object;
}

static lastcall_id add(lastcall_id runtime, lastcall_object object) {
    lastcall_id id;
    OK(lastcall_register(runtime, &object, &id));
    return id;
}

static void objects_and_reports(void) {
    lastcall_id runtime, report;
    void *handle;
    OK(lastcall_create(NULL, &runtime));
    lastcall_id parent = add(runtime, named("p", NULL));
    lastcall_object described = named("c", &parent);
    described.drain = pending_once;
    described.label = "child";
    described.file = "model.c";
    described.line = 75;
    described.flags = LASTCALL_ANY_THREAD;
    described.bytes = 4096;
    add(runtime, described);
    lastcall_object failing = named("f", NULL);
    failing.release = fail;
    add(runtime, failing);
    lastcall_object stuck = named("s", NULL);
    stuck.drain = fail;
    add(runtime, stuck);
    add(runtime, stuck);

    OK(lastcall_enter(parent, &handle));
    EXPECT(!strcmp(handle, "p"));
    OK(lastcall_leave(parent));
    EXPECT(lastcall_leave(parent) == LASTCALL_NOT_ENTERED && *lastcall_last_error());
    EXPECT(lastcall_disown(parent, NULL) == LASTCALL_IN_USE);
    OK(lastcall_disown(add(runtime, named("d", NULL)), &handle));
    EXPECT(!strcmp(handle, "d"));
    EXPECT(lastcall_drop(0) == LASTCALL_INVALID_ID);
    EXPECT(lastcall_register(runtime, NULL, &report) == LASTCALL_INVALID_ARGUMENT);

    lastcall_id leaf = add(runtime, named("l", &parent));
    OK(lastcall_release_subtree(leaf, NULL));
    EXPECT(lastcall_enter(leaf, NULL) == LASTCALL_RELEASED);
    OK(lastcall_drop(leaf));

    int status;
    if (fork() == 0) _exit(lastcall_enter(parent, NULL));
    EXPECT(wait(&status) > 0 && WEXITSTATUS(status) == LASTCALL_FORKED);

    add(runtime, named("e", &parent));
    EXPECT(lastcall_shutdown(runtime, &report) == LASTCALL_UNCLEAN);
    EXPECT(!strcmp(released, "lcep") || !strcmp(released, "lecp"));
    EXPECT(lastcall_enter(runtime, NULL) == LASTCALL_SHUT_DOWN);
    /* The library must write nothing past the size that it is given. */
    struct {
        lastcall_summary summary;
        char after[64];
    } filled = {.summary.size = sizeof filled.summary}, untouched = filled;
    OK(lastcall_read_report(report, &filled.summary));
    EXPECT(!memcmp(filled.after, untouched.after, sizeof filled.after));
    lastcall_summary summary = filled.summary;
    EXPECT(summary.released == 3 && summary.live == 6 && summary.abandoned == 2 && summary.failed == 1);
    EXPECT(strstr(summary.text, "child") && strstr(summary.text, "model.c:75"));
    EXPECT(strstr(summary.json, "\"schema\":1") && strstr(summary.json, "\"bytes\":4096"));
    OK(lastcall_drop(report));
}

static void wake(void *descriptor) { EXPECT(write(*(int *)descriptor, "12345678", 8) == 8); }

static void completed(void *out, lastcall_status status, int32_t result) {
    *(int32_t *)out = status == LASTCALL_OK ? result : -1;
}

static void polled_callback(int by_descriptor) {
    int ends[2];
    EXPECT(pipe(ends) == 0);
    lastcall_settings settings = {.size = sizeof settings, .deadline_ms = 100000};
    settings.exit_mode = by_descriptor ? LASTCALL_EXIT_OFF : LASTCALL_EXIT_RELEASE;
    settings.overrun = by_descriptor ? LASTCALL_OVERRUN_END_PROCESS : LASTCALL_OVERRUN_CARRY_ON;
    if (by_descriptor) {
        settings.wake_fd = ends[1];
    } else {
        settings.wake = wake;
        settings.wake_data = &ends[1];
    }
    lastcall_id runtime, callback;
    int32_t result = 0;
    char sent[8];
    OK(lastcall_create(&settings, &runtime));
    OK(lastcall_add_callback(runtime, completed, &result, &callback));
    OK(lastcall_complete(callback, 42));
    EXPECT(read(ends[0], sent, 8) == 8 && result == 0);
    OK(lastcall_poll(runtime));
    EXPECT(result == 42);
    OK(lastcall_shutdown(runtime, NULL));
}

static void shutdown_under_a_pass(void) {
    lastcall_id runtime;
    OK(lastcall_create(NULL, &runtime));
    OK(lastcall_enter(runtime, NULL));
    EXPECT(lastcall_shutdown(runtime, NULL) == LASTCALL_INCOMPLETE);
    OK(lastcall_leave(runtime));
}

static int32_t print(void *text) { return puts(text) < 0; }

/* Leaves an object that prints its text if the exit guard releases it. */
static void leave_to_the_guard(uint32_t exit_mode, char *text) {
    lastcall_settings settings = {.size = sizeof settings, .exit_mode = exit_mode};
    lastcall_id runtime, watch;
    OK(lastcall_create(&settings, &runtime));
    lastcall_object object = named(text, NULL);
    object.release = print;
    add(runtime, object);
    OK(lastcall_watch_guard(&watch));
    OK(lastcall_drop(watch));
    OK(lastcall_rearm_guard());
}

int main(void) {
    objects_and_reports();
    polled_callback(0);
    polled_callback(1);
    shutdown_under_a_pass();
    leave_to_the_guard(LASTCALL_EXIT_OFF, "released, though the guard is off");
    leave_to_the_guard(LASTCALL_EXIT_DRAIN, "released, though the guard only drains");
    leave_to_the_guard(LASTCALL_EXIT_RELEASE, "passed");
    return 0;
}
