// Runs the pipeline once. Halide's runtime releases its context from an ELF destructor.
#include <cstdio>

#include "HalideBuffer.h"
#include "doubled.h"
#include "protect.h"

int main() {
    protect_if_asked();
    Halide::Runtime::Buffer<int> output(64);
    if (doubled(output) || output.copy_to_host()) return 1;
    printf("%d\n", output(21));
    fflush(stdout);
}
