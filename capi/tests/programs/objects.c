/* Objects, reports, and what the library says to bad input. */
#include "expect.h"

#ifdef _WIN32
#define setenv(name, value, replace) _putenv_s(name, value)
#endif

static void shutdown_releases_children_first(void) {
    lastcall_id runtime = create(NULL), report, parents[2];
    parents[0] = add(runtime, named("a", NULL));
    parents[1] = add(runtime, named("b", NULL));
    lastcall_object child = named("c", parents);
    child.parent_count = 2, child.file = "kernel.c", child.line = 7, child.bytes = 64;
    lastcall_id c = add(runtime, child);
    OK(lastcall_drop(parents[1]));
    RELEASED("");

    OK(lastcall_shutdown(runtime, &report));
    RELEASED("cba");
    lastcall_summary summary = summary_of(report);
    EXPECT(summary.released == 3 && summary.live == 2 && !summary.abandoned && !summary.failed);
    EXPECT(strstr(summary.text, "\"c\" of 64 bytes from kernel.c:7"));
    EXPECT(strstr(summary.json, "\"clean\":true"));

    void *handle = &handle;
    FAILS(lastcall_enter(c, &handle), SHUT_DOWN, "lastcall_enter: the runtime was shut down");
    EXPECT(handle == NULL);
    lastcall_object late = named("d", NULL);
    lastcall_id refused = 1;
    FAILS(lastcall_register(runtime, &late, &refused), SHUT_DOWN, "shut down");
    EXPECT(refused == 0);
    OK(lastcall_shutdown(runtime, NULL));
    OK(lastcall_drop(c));
    OK(lastcall_drop(report));
    RELEASED("cba");
}

static int32_t busy_twice(void *name) {
    static int calls;
    (void)name;
    if (++calls <= 2) return LASTCALL_PENDING;
    return calls == 3 ? note("drained ") : 0;
}

static void drain_comes_before_any_release(void) {
    lastcall_id runtime = create(NULL);
    lastcall_object queue = named("q", NULL);
    queue.drain = busy_twice;
    lastcall_id q = add(runtime, queue);
    add(runtime, named("b", &q));
    OK(lastcall_shutdown(runtime, NULL));
    RELEASED("drained bq");
}

static int32_t fail(void *name) { return (void)name, -36; }
static int32_t never_done(void *name) { return (void)name, LASTCALL_PENDING; }

static void failures_reach_the_report(void) {
    lastcall_id runtime = create(NULL), report;
    lastcall_id a = add(runtime, named("a", NULL)), b = add(runtime, named("b", NULL));
    lastcall_object bad_release = named("r", &a), bad_drain = named("d", &b);
    bad_release.release = bad_drain.drain = fail;
    add(runtime, bad_release);
    add(runtime, bad_drain);
    FAILS(lastcall_shutdown(runtime, &report), UNCLEAN, "2 abandoned, 1 failed");
    RELEASED("a");
    lastcall_summary summary = summary_of(report);
    EXPECT(summary.released == 1 && summary.abandoned == 2 && summary.failed == 1);
    EXPECT(strstr(summary.text, "release returned -36") && strstr(summary.text, "drain returned -36"));
}

static void deadline_abandons_endless_work(void) {
    setenv("LASTCALL_DEADLINE", "100000", 1);
    lastcall_id runtime = create(&(lastcall_settings){sizeof(lastcall_settings), .deadline_ms = 50});
    lastcall_object queue = named("q", NULL);
    queue.drain = never_done;
    add(runtime, queue);
    FAILS(lastcall_shutdown(runtime, NULL), UNCLEAN, "1 abandoned");
    RELEASED("");
}

static void subtree_leaves_the_rest_running(void) {
    lastcall_id runtime = create(NULL), report, refused;
    lastcall_id a = add(runtime, named("a", NULL)), b = add(runtime, named("b", &a));
    lastcall_id c = add(runtime, named("c", &b));
    OK(lastcall_release_subtree(b, &report));
    RELEASED("cb");
    EXPECT(summary_of(report).released == 2);
    FAILS(lastcall_enter(c, NULL), RELEASED, "was released");
    FAILS(lastcall_release_subtree(b, &report), RELEASED, "was released");
    EXPECT(report == 0);
    FAILS(lastcall_disown(c, NULL), RELEASED, "was released");
    lastcall_object orphan = named("d", &b);
    FAILS(lastcall_register(runtime, &orphan, &refused), RELEASED, "was released");
    OK(lastcall_drop(c));
    OK(lastcall_enter(a, NULL));
    OK(lastcall_leave(a));
    OK(lastcall_shutdown(runtime, NULL));
    RELEASED("cba");
}

static void disowned_object_is_never_released(void) {
    lastcall_id runtime = create(NULL), report;
    lastcall_id a = add(runtime, named("a", NULL));
    lastcall_object object = named("b", &a);
    object.drain = fail;
    lastcall_id b = add(runtime, object), c = add(runtime, named("c", &b));
    void *handle;
    FAILS(lastcall_disown(b, &handle), IN_USE, "children");
    OK(lastcall_drop(c));
    OK(lastcall_disown(b, &handle));
    EXPECT(handle == object.handle);
    FAILS(lastcall_disown(b, &handle), INVALID_ID, "given back already");
    OK(lastcall_shutdown(runtime, &report));
    RELEASED("ca");
    EXPECT(summary_of(report).released == 1);
}

static void ignore(void *data, lastcall_status status, int32_t result) {
    (void)data, (void)status, (void)result;
}

static void refuse_everywhere(lastcall_id id, const char *why) {
    lastcall_id out;
    lastcall_object object = named("x", NULL);
    lastcall_summary summary = {.size = sizeof summary};
    FAILS(lastcall_drop(id), INVALID_ID, why);
    FAILS(lastcall_shutdown(id, &out), INVALID_ID, why);
    FAILS(lastcall_register(id, &object, &out), INVALID_ID, why);
    FAILS(lastcall_release_subtree(id, &out), INVALID_ID, why);
    FAILS(lastcall_disown(id, NULL), INVALID_ID, why);
    FAILS(lastcall_enter(id, NULL), INVALID_ID, why);
    FAILS(lastcall_leave(id), INVALID_ID, why);
    FAILS(lastcall_add_callback(id, ignore, NULL, &out), INVALID_ID, why);
    FAILS(lastcall_complete(id, 0), INVALID_ID, why);
    FAILS(lastcall_poll(id), INVALID_ID, why);
    FAILS(lastcall_read_report(id, &summary), INVALID_ID, why);
}

static void bad_ids_are_error_codes(void) {
    EXPECT(*lastcall_last_error() == 0);
    refuse_everywhere(0, "never given out");
    lastcall_id runtime = create(NULL), stale = add(runtime, named("a", NULL)), out;
    OK(lastcall_release_subtree(stale, NULL));
    OK(lastcall_drop(stale));
    lastcall_id newer = add(runtime, named("b", NULL));
    refuse_everywhere(stale, "given back already");
    refuse_everywhere(1, "never given out");
    refuse_everywhere(UINT64_MAX, "never given out");

    FAILS(lastcall_shutdown(newer, NULL), INVALID_ID, "names an object, not a runtime");
    FAILS(lastcall_disown(runtime, NULL), INVALID_ID, "names a runtime, not an object");
    FAILS(lastcall_complete(newer, 0), INVALID_ID, "not a callback");
    FAILS(lastcall_leave(newer), NOT_ENTERED, "no pass");
    lastcall_object child = named("c", &stale);
    FAILS(lastcall_register(runtime, &child, &out), INVALID_ID, "given back already");
    child.parents = &newer;
    FAILS(lastcall_register(create(NULL), &child, &out), INVALID_ARGUMENT, "another runtime");
    OK(lastcall_shutdown(runtime, NULL));
    RELEASED("ab");
}

static void wake(void *data) { (void)data; }

static void bad_arguments_are_named(void) {
    lastcall_id runtime = create(NULL), out;
#define CREATE(...) lastcall_create(&(lastcall_settings){sizeof(lastcall_settings), __VA_ARGS__}, &out)
    FAILS(lastcall_create(NULL, NULL), INVALID_ARGUMENT, "is null");
    FAILS(CREATE(.exit_mode = 4), INVALID_ARGUMENT, "exit_mode");
    FAILS(CREATE(.overrun = 3), INVALID_ARGUMENT, "overrun");
    FAILS(CREATE(.wake_fd = -1), INVALID_ARGUMENT, "wake_fd");
#ifdef _WIN32
    FAILS(CREATE(.wake_fd = 1), INVALID_ARGUMENT, "needs Unix");
#else
    FAILS(CREATE(.wake_fd = 999999), INVALID_ARGUMENT, "Bad file descriptor");
#endif
    FAILS(CREATE(.wake_fd = 1, .wake = wake), INVALID_ARGUMENT, "not both");
    setenv("LASTCALL_EXIT", "sometimes", 1);
    FAILS(lastcall_create(NULL, &out), INVALID_ARGUMENT, "LASTCALL_EXIT");

    lastcall_object good = named("\xff not UTF-8\n", NULL), bad;
    FAILS(lastcall_register(runtime, NULL, &out), INVALID_ARGUMENT, "is null");
    FAILS(lastcall_register(runtime, &good, NULL), INVALID_ARGUMENT, "is null");
    bad = good, bad.release = NULL;
    FAILS(lastcall_register(runtime, &bad, &out), INVALID_ARGUMENT, "`release`");
    bad = good, bad.parent_count = 1;
    FAILS(lastcall_register(runtime, &bad, &out), INVALID_ARGUMENT, "`parents`");
    bad = good, bad.flags = 2;
    FAILS(lastcall_register(runtime, &bad, &out), INVALID_ARGUMENT, "`flags`");
    FAILS(lastcall_add_callback(runtime, NULL, NULL, &out), INVALID_ARGUMENT, "callback is null");
    FAILS(lastcall_watch_guard(NULL), INVALID_ARGUMENT, "is null");
    add(runtime, good);
    OK(lastcall_shutdown(runtime, &out));
    EXPECT(summary_of(out).released == 1);
    FAILS(lastcall_read_report(out, NULL), INVALID_ARGUMENT, "is null");
}

static void structs_carry_their_size(void) {
    /* Programs that were built with the first header have these, for good. */
    if (sizeof(void *) == 8)
        EXPECT(sizeof(lastcall_settings) == 40 && sizeof(lastcall_object) == 80 && sizeof(lastcall_summary) == 56);
    lastcall_id runtime = create(NULL), out;
    struct {
        lastcall_object known;
        uint64_t future;
    } newer = {named("a", NULL), 0};
    size_t bad_sizes[] = {0, sizeof newer.known - 1, SIZE_MAX};
    for (int i = 0; i < 3; i++) {
        newer.known.size = bad_sizes[i];
        FAILS(lastcall_register(runtime, &newer.known, &out), INVALID_ARGUMENT, "sizeof(lastcall_object)");
    }
    newer.known.size = sizeof newer;
    OK(lastcall_register(runtime, &newer.known, &out));
    newer.future = 1;
    FAILS(lastcall_register(runtime, &newer.known, &out), INVALID_ARGUMENT, "newer lastcall");

    struct {
        lastcall_summary known;
        uint64_t future;
    } summary = {{.size = sizeof summary}, 1};
    OK(lastcall_shutdown(runtime, &out));
    OK(lastcall_read_report(out, &summary.known));
    EXPECT(summary.known.released == 1 && summary.known.size == sizeof summary && summary.future == 0);
}

int main(int argc, char **argv) {
    CASE(shutdown_releases_children_first);
    CASE(drain_comes_before_any_release);
    CASE(failures_reach_the_report);
    CASE(deadline_abandons_endless_work);
    CASE(subtree_leaves_the_rest_running);
    CASE(disowned_object_is_never_released);
    CASE(bad_ids_are_error_codes);
    CASE(bad_arguments_are_named);
    CASE(structs_carry_their_size);
    return 2;
}
