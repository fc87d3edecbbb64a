// The vector is made before the CUDA runtime starts, so it is destroyed after that has ended.
// This is built as a program, and as a library for Python to load.
#include <thrust/device_vector.h>

#include "protect.h"

static thrust::device_vector<int> sevens;

extern "C" void fill() {
    sevens.assign(1000, 7);
    printf("%d\n", int(sevens.back()));
    fflush(stdout);
}

int main() {
    protect_if_asked();
    fill();
}
