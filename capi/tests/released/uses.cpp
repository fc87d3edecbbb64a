// Uses every member of lastcall.hpp.
#include <cassert>
#include <cstdio>
#include <lastcall.hpp>
#include <string>

static std::string released;
static char a[] = "a", b[] = "b", c[] = "c";

static void release(char *name) { released += name; }
static int drain(char *) { return 0; }

static_assert(std::is_base_of_v<std::runtime_error, lastcall::Error>);
static_assert(std::is_nothrow_move_constructible_v<lastcall::Object<char *>>);
static_assert(std::is_nothrow_move_assignable_v<lastcall::Runtime>);

int main() {
    lastcall_settings settings{};
    settings.size = sizeof settings;
    const lastcall::Runtime runtime(&settings);
    lastcall::Object<char *> parent;
    parent = runtime.add<release>(a);
    auto child = runtime.add<release, drain>(b, "child", {parent.id()}, "model.cpp", 75);
    {
        lastcall::Pass<> whole = runtime.enter();
        lastcall::Pass<char *> pass = child.enter();
        assert(whole && pass && pass.status() == LASTCALL_OK && pass.get() == b);
    }
    lastcall::Report subtree = child.release_subtree();
    assert(subtree.is_clean() && subtree->released == 1);
    assert(runtime.add<release>(c).disown() == c);
    runtime.poll();
    assert(runtime.shutdown().status() == LASTCALL_OK && released == "ba");
    assert(lastcall::Id().id() == 0 && lastcall::Runtime().id() != 0);
    try {
        (void)runtime.add<release>(c);
    } catch (const lastcall::Error &error) {
        if (error.status == LASTCALL_SHUT_DOWN && *error.what()) std::puts("passed");
    }
}
