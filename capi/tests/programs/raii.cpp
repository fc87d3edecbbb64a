// The C++ header.
#include <lastcall.hpp>
#include <string>

#include "expect.h"

static char a[] = "a", b[] = "b", c[] = "c";

static void release(char *name) { note(name); }
static int throws(char *) { throw std::string("not for C"); }

static void destructors_release_children_first() {
    lastcall::Runtime runtime;
    auto parent = runtime.add<release>(a);
    auto child = runtime.add<release>(b, "child", {parent.id()});
    parent = {};
    auto moved = std::move(child);
    EXPECT(child.enter().status() == LASTCALL_INVALID_ID);
    if (auto pass = moved.enter()) {
        moved = {};
        EXPECT(pass.get() == b);
        RELEASED("");
        note(c);
    }
    auto report = runtime.shutdown();
    EXPECT(report.is_clean() && report->live == 0);
    RELEASED("cba");
}

static void objects_can_leave_early() {
    lastcall::Runtime runtime;
    auto parent = runtime.add<release>(a);
    auto child = runtime.add<release>(b, "child", {parent.id()});
    EXPECT(parent.disown() == nullptr);
    auto report = child.release_subtree();
    EXPECT(report->released == 1 && strstr(report->text, "raii.cpp:"));
    EXPECT(child.enter().status() == LASTCALL_RELEASED);
    EXPECT(parent.disown() == a && parent.id() == 0);
    EXPECT(runtime.shutdown().is_clean());
    RELEASED("b");
}

static void exceptions_stay_on_their_side() {
    lastcall::Runtime runtime;
    auto bad_release = runtime.add<throws>(a);
    auto bad_drain = runtime.add<release, throws>(b);
    auto report = runtime.shutdown();
    EXPECT(report.status() == LASTCALL_UNCLEAN && report->failed == 1 && report->abandoned == 1);
    try {
        auto late = runtime.add<release>(c);
        EXPECT(!"it was refused");
    } catch (const lastcall::Error &error) {
        EXPECT(error.status == LASTCALL_SHUT_DOWN && strstr(error.what(), "shut down"));
    }
}

static void note_number(long long number) { note(std::to_string(number).data()); }

static void integers_are_handles() {
    lastcall::Runtime runtime;
    auto zero = runtime.add<note_number>(0);
    auto negative = runtime.add<note_number>(-1, "negative", {zero.id()});
    auto address = runtime.add<note_number>(0x7f0000000001ull);
    if (auto pass = negative.enter()) EXPECT(pass.get() == -1);
    EXPECT(address.disown() == 0x7f0000000001ull);
    EXPECT(runtime.shutdown().is_clean());
    RELEASED("-10");
}

static thread_local int current = -1;
static void bind(int device) { current = device; }
static void unbind() { current = -1; }
static void release_in_current(char *name) { note(name), note_number(current); }
static void release_device(int) { note_number(current); }
static int drain_needs_seven() { return current == 7 ? 0 : 1; }

static void nearest_context_is_current_for_a_release() {
    lastcall::Runtime runtime;
    auto plain = runtime.add<nullptr>(a);
    auto outer = runtime.add_context<bind, release_device, drain_needs_seven, unbind>(7);
    auto child = runtime.add<release_in_current, drain_needs_seven>(b, "child", {plain.id(), outer.id()});
    auto inner = runtime.add_context<bind, release_device, nullptr, unbind>(8, "inner", {child.id()});
    auto leaf = runtime.add<release_in_current>(c, "leaf", {inner.id()});
    EXPECT(runtime.shutdown().is_clean());
    RELEASED("c8" "7" "b7" "-1");
}

static int refuse(int) { return 201; }

static void object_is_abandoned_if_its_context_cannot_be_bound() {
    lastcall::Runtime runtime;
    auto context = runtime.add_context<refuse, release_device>(0);
    auto child = runtime.add<release>(a, "child", {context.id()});
    auto report = runtime.shutdown();
    EXPECT(report->abandoned == 2 && strstr(report->text, "bind returned 201"));
    RELEASED("");
    lastcall_object object = named("d", nullptr);
    lastcall_id id = 1;
    FAILS(lastcall_register_context(runtime.id(), &object, nullptr, nullptr, &id), INVALID_ARGUMENT, "`bind`");
    EXPECT(id == 0);
}

static void guard_can_run_before_exit() {
    lastcall::Runtime runtime;
    auto object = runtime.add<release>(a);
    OK(lastcall_run_guard());
    RELEASED("a");
    EXPECT(lastcall::Runtime().enter().status() == LASTCALL_SHUT_DOWN);
}

static void statics_outlive_the_guard() {
    static struct Check {
        ~Check() { RELEASED("ba"); }
    } after_the_others;
    static lastcall::Runtime runtime;
    static auto parent = runtime.add<release>(a);
    static auto child = runtime.add<release>(b, "child", {parent.id()});
}

int main(int argc, char **argv) {
    CASE(destructors_release_children_first);
    CASE(objects_can_leave_early);
    CASE(exceptions_stay_on_their_side);
    CASE(integers_are_handles);
    CASE(nearest_context_is_current_for_a_release);
    CASE(object_is_abandoned_if_its_context_cannot_be_bound);
    CASE(guard_can_run_before_exit);
    CASE(statics_outlive_the_guard);
    return 2;
}
