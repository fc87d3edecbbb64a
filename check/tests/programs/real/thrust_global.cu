// A vector at namespace scope is made before the CUDA runtime starts, and so destroyed after it ends.
// As a library, this is an extension for Python.
#include <thrust/device_vector.h>

#include "../must.h"

static thrust::device_vector<float> field;

extern "C" void fill() {
    field.resize(1024, 2.0f);
    MUST(field[7] != 2.0f);
}

int main() {
    protect_if_asked();
    fill();
    puts("launched");
}
