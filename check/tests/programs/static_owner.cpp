// The shape of a global Thrust vector: a library's template frees through the CUDA runtime, from the
// destructor of a static that is older than the driver. The library's part is built without lines.
#include <cstdlib>

extern "C" {
int cuInit(unsigned);
int cuCtxGetCurrent(void **);
int cuMemFree_v2(void *);
int cudaFree(void *);
}

namespace thrust {
template <class T, int DEPTH> struct vector {
    ~vector();
};
}

#ifdef LIBRARY
extern "C" int libcudart_static_0a1b(void *memory) { return cuCtxGetCurrent(&memory) | cuMemFree_v2(memory); }
int cudaFree(void *memory) { return libcudart_static_0a1b(memory); }

namespace thrust {
template <int DEPTH> void deallocate() {
    if constexpr (DEPTH > 0) deallocate<DEPTH - 1>();
    else if (cudaFree(nullptr)) abort();
}
template <class T, int DEPTH> vector<T, DEPTH>::~vector() { deallocate<DEPTH>(); }
template struct vector<float, 40>;
}
#else
thrust::vector<float, 40> field;

int main() { return cuInit(0); }
#endif
