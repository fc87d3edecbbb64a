// What a binding does: it lets go of Python's lock, and takes it back where nothing may unwind.
#include <unistd.h>

extern "C" {
void *PyEval_SaveThread();
void PyEval_RestoreThread(void *);
int Py_IsInitialized();

// Returns only after Python has ended.
void wait_in_library(int signal_pipe) noexcept {
    void *state = PyEval_SaveThread();
    if (write(signal_pipe, "", 1) != 1) _exit(90);
    while (Py_IsInitialized()) usleep(1000);
    PyEval_RestoreThread(state);
}
}

// The exit is slow enough for that thread to get there.
__attribute__((destructor)) static void linger() { usleep(500'000); }
