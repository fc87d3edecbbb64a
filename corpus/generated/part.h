// The places where an image can have code at exit. Each calls `perform` with its own name.
// The executable and three libraries include this, with PART defined as their name.
#pragma once
#include <cstdlib>

#define QUOTE_TEXT(text) #text
#define QUOTE(text) QUOTE_TEXT(text)
#define JOIN_TEXT(first, second) first##second
#define JOIN(first, second) JOIN_TEXT(first, second)
#define SLOT(name) QUOTE(PART) "." name

using Perform = void (*)(const char *slot);
enum Moment { BEFORE_THE_DRIVER, AFTER_THE_DRIVER, ON_THE_EXITING_THREAD };

namespace {
Perform performer;

struct Slot {
    const char *name;
    ~Slot() {
        if (performer) performer(name);
    }
};

Slot global{SLOT("global")};

__attribute__((destructor)) void elf_destructor() { Slot{SLOT("elf")}; }
}  // namespace

extern "C" void JOIN(arm_, PART)(Perform perform, Moment moment) {
    performer = perform;
    if (moment == BEFORE_THE_DRIVER) {
        atexit([] { performer(SLOT("early")); });
    } else if (moment == AFTER_THE_DRIVER) {
        static Slot lazy{SLOT("lazy")};
        atexit([] { performer(SLOT("late")); });
    } else {
        thread_local Slot local{SLOT("local")};
    }
}
