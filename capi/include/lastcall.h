/* lastcall: ordered release and a clean exit, for code that calls GPU drivers itself.
 *
 * Register each driver object with its parents and its release function, and make driver calls
 * between lastcall_enter and lastcall_leave. lastcall_shutdown, or the exit guard if nobody calls
 * it, closes the gate, waits for the threads inside, drains, and releases children before parents.
 *
 * Any thread may call any function, also from exit handlers and destructors, but not from a signal
 * handler. A function that is given to the library must return or call exit(): it must not throw,
 * longjmp or end its thread. The shared library that holds it stays mapped from then on.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef LASTCALL_H
#define LASTCALL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Names a runtime, object, callback, report or guard watch until it is given back, by
 * lastcall_drop unless a function says otherwise. No id is used twice, so one that is stale, zero
 * or of the wrong kind is an error code. A function that makes no id sets its output to zero. */
typedef uint64_t lastcall_id;

typedef int32_t lastcall_status;
enum {
    LASTCALL_OK = 0,
    LASTCALL_SHUT_DOWN = 1,        /* the runtime was shut down, or the process is exiting */
    LASTCALL_RELEASED = 2,         /* the object was released with a subtree */
    LASTCALL_FORKED = 3,           /* this is a forked child, and the id is its parent's */
    LASTCALL_INVALID_ID = 4,       /* zero, given back already, or of another kind */
    LASTCALL_INVALID_ARGUMENT = 5, /* an argument, or a LASTCALL_* environment variable */
    LASTCALL_NOT_ENTERED = 6,      /* this thread holds no pass on the id */
    LASTCALL_IN_USE = 7,           /* the object has children */
    LASTCALL_UNCLEAN = 8,          /* something was abandoned, or a release failed */
    LASTCALL_INCOMPLETE = 9,       /* it was started, and had not ended when the call returned */
    LASTCALL_INTERNAL = 10,        /* a bug in the library */
    LASTCALL_ALREADY_STARTED = 11, /* a running driver's exit handlers are out of reach */
    LASTCALL_FORBIDDEN = 12,       /* the system forbids what lastcall_protect changes */
    LASTCALL_UNSUPPORTED = 13      /* lastcall_protect needs glibc 2.28, on x86-64 or aarch64 */
};

/* Why this thread's last failed call failed. Never null, and valid until its next one. */
const char *lastcall_last_error(void);

/* Gives an id back. An object is then drained and released once its children are gone, without
 * blocking the caller. A runtime's objects live on, and the exit guard still covers them. */
lastcall_status lastcall_drop(lastcall_id id);

/* ---- Protection ---- */

/* Keeps the GPU drivers of this process working until it has ended, as `lastcall run` does from
 * outside. It needs nothing else in this header. It may be called at any time and any number of times,
 * starts no driver, and succeeds where there is none.
 *
 * After an error, lastcall_last_error says why, and the program runs as it would have. */
lastcall_status lastcall_protect(void);

/* ---- Runtimes ----
 *
 * Every struct begins with its size. Zero it, set `size` to its sizeof, then set what you need. */

enum { LASTCALL_EXIT_RELEASE = 1, LASTCALL_EXIT_DRAIN = 2, LASTCALL_EXIT_OFF = 3 };
enum { LASTCALL_OVERRUN_CARRY_ON = 1, LASTCALL_OVERRUN_END_PROCESS = 2 };

typedef struct lastcall_settings {
    size_t size;
    uint32_t deadline_ms; /* for a whole shutdown; 0: $LASTCALL_DEADLINE, or 10 s */
    uint32_t exit_mode;   /* what the exit guard does; 0: $LASTCALL_EXIT, or release */
    uint32_t overrun;     /* and when its deadline passes; 0: $LASTCALL_OVERRUN, or carry on */
    /* Either wake-up keeps your code off the library's threads: callbacks, drains and releases
     * then wait for lastcall_poll. It is sent from any thread when some do, at most once between
     * two polls, and never after shutdown. The exit guard does not poll, so call
     * lastcall_shutdown from an exit hook of your own. */
    int32_t wake_fd;          /* 0: none. It is duplicated, and is sent the 8 bytes of uint64_t 1 */
    void (*wake)(void *data); /* must not block; uv_async_send will do */
    void *wake_data;
} lastcall_settings;

/* Makes a runtime. `settings` may be null. One that is made during exit is born shut down. */
lastcall_status lastcall_create(const lastcall_settings *settings, lastcall_id *runtime);

/* Releases every object of the runtime, blocking for the deadline at most. What is in use or at
 * work by then is abandoned with its ancestors. It may be called any number of times. Under a
 * pass, or from a callback, drain or release, it only starts the shutdown.
 *
 * `report` may be null. It is set for LASTCALL_OK, LASTCALL_UNCLEAN and LASTCALL_INCOMPLETE. */
lastcall_status lastcall_shutdown(lastcall_id runtime, lastcall_id *report);

/* ---- Objects ---- */

/* A drain's answer while work is still running. No driver uses it as an error code. */
#define LASTCALL_PENDING INT32_MIN

/* A flag: the drain and release may run on the library's threads even though the runtime has a
 * wake-up, and so the exit guard can run them. */
enum { LASTCALL_ANY_THREAD = 1 };

typedef struct lastcall_object {
    size_t size;
    void *handle; /* the argument of both functions */
    /* Required. Called at most once, on a thread of the library or in lastcall_poll. Any result
     * but 0 goes to the report. See lastcall_register_context for CUDA. */
    int32_t (*release)(void *handle);
    /* Optional, for queues and streams. Called before the release, maybe many times, and at
     * shutdown before any release. It may block. It returns 0 once the work has ended, or
     * LASTCALL_PENDING; any other result abandons the object, its ancestors and its descendants. */
    int32_t (*drain)(void *handle);
    const lastcall_id *parents; /* objects of the same runtime, to be released after this one */
    size_t parent_count;
    const char *label; /* this, `file`, `line` and `bytes` are optional, for reports */
    const char *file;
    uint32_t line;
    uint32_t flags;
    uint64_t bytes;
} lastcall_object;

/* Hands an object over. After an error it is still the caller's. Make and register it under one
 * pass, so that shutdown cannot come in between. */
lastcall_status lastcall_register(lastcall_id runtime, const lastcall_object *object, lastcall_id *id);

/* As lastcall_register, for a context or a device that must be current where it is used. `bind` is
 * called with its handle before its own drain, and before each drain and release of a descendant,
 * on the same thread. `unbind`, which may be null, is called afterwards. An object with several
 * such ancestors gets the nearest one of its first parent that has any.
 *
 * If `bind` returns anything but 0, that call is not made, and the object is abandoned. */
lastcall_status lastcall_register_context(lastcall_id runtime, const lastcall_object *object,
                                          int32_t (*bind)(void *handle),
                                          int32_t (*unbind)(void *handle), lastcall_id *id);

/* As lastcall_shutdown, for one object and its descendants. Their ids then answer
 * LASTCALL_RELEASED, and are still to be dropped. */
lastcall_status lastcall_release_subtree(lastcall_id object, lastcall_id *report);

/* Takes back an object that has no children. On success its id is given back, and its drain and
 * release are never called again. No other thread may be using it. `handle` may be null. */
lastcall_status lastcall_disown(lastcall_id object, void **handle);

/* ---- The gate ---- */

/* Takes a pass for this thread, on an object and its ancestors or on a whole runtime. Shutdown
 * waits for it. Passes nest, and a thread that holds one is let in again after shutdown has begun.
 * `handle` may be null; it gets the object's handle, or null.
 *
 * During exit the exiting thread is refused at once. Others are held for a second first. */
lastcall_status lastcall_enter(lastcall_id runtime_or_object, void **handle);

/* Returns this thread's newest pass on the id, even if the id was dropped meanwhile. */
lastcall_status lastcall_leave(lastcall_id runtime_or_object);

/* ---- The exit guard ---- */

/* Makes the guard the newest exit handler again. Call it after starting a driver, making a
 * context or building a program: drivers register exit handlers of their own then. */
lastcall_status lastcall_rearm_guard(void);

/* Keeps the guard the newest exit handler until `watch` is dropped. Hold it until a kernel's first
 * launch has ended, if a thread that never calls this library may call exit() meanwhile. */
lastcall_status lastcall_watch_guard(lastcall_id *watch);

/* Runs the exit guard now, for a host whose own end comes before exit(), as an interpreter's does.
 * It shuts down every runtime, later ones are born shut down, and this thread counts as exiting. */
lastcall_status lastcall_run_guard(void);

/* ---- Callbacks ---- */

/* `status` is LASTCALL_OK with the `result` that lastcall_complete was given, LASTCALL_RELEASED
 * if the id was dropped instead, or LASTCALL_SHUT_DOWN if shutdown came first. */
typedef void (*lastcall_callback)(void *data, lastcall_status status, int32_t result);

/* Adds a callback, which runs exactly once, on a thread of the library or in lastcall_poll.
 * After an error it does not run. */
lastcall_status lastcall_add_callback(lastcall_id runtime, lastcall_callback callback, void *data,
                                      lastcall_id *id);

/* Posts a callback's result, and gives its id back. It runs none of your code but the wake-up,
 * so it is the one call to make from a driver's own callback. */
lastcall_status lastcall_complete(lastcall_id callback, int32_t result);

/* Runs what waits for the host, on this thread. A shutdown on the thread that polled last, or
 * that made the runtime, polls by itself. */
lastcall_status lastcall_poll(lastcall_id runtime);

/* ---- Reports ---- */

typedef struct lastcall_summary {
    size_t size;
    uint64_t released;
    uint64_t live; /* objects whose ids had not been dropped: to a leak test, the leaks */
    uint64_t abandoned;
    uint64_t failed;
    const char *text; /* every object, for people; valid until the report is dropped */
    const char *json; /* the same, as $LASTCALL_REPORT has it */
} lastcall_summary;

/* Fills in `summary`, whose `size` the caller sets. */
lastcall_status lastcall_read_report(lastcall_id report, lastcall_summary *summary);

#ifdef __cplusplus
}
#endif
#endif
