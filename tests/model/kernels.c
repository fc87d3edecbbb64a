// The model's kernels, written once for both backends. `launches.rs` does the same on the CPU.
#ifdef __OPENCL_VERSION__
#define KERNEL kernel void
#define GLOBAL global
#define ID get_global_id(0)
#define IN_GROUP get_local_id(0)
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
#define SCRATCH_PARAMETER , local unsigned *scratch
#define SCRATCH
#else
#define KERNEL extern "C" __global__ void
#define GLOBAL
#define ID (blockIdx.x * blockDim.x + threadIdx.x)
#define IN_GROUP threadIdx.x
#define SYNC __syncthreads()
#define SCRATCH_PARAMETER
#define SCRATCH extern __shared__ unsigned scratch[];
#endif

// No two launches of these give the same result in the other order.
KERNEL scale(GLOBAL unsigned *data, unsigned amount, unsigned n) {
    if (ID < n) data[ID] = data[ID] * 5 + amount;
}

KERNEL blend(GLOBAL const unsigned *from, GLOBAL unsigned *to, unsigned rounds, unsigned n) {
    if (ID >= n) return;
    unsigned value = from[ID];
    for (unsigned round = 0; round < rounds; round++) value = value * 1664525u + 1u;
    to[ID] = to[ID] * 3 + value;
}

// The first two elements hold a pointer to a later one.
KERNEL follow(GLOBAL size_t *list, unsigned amount) {
    GLOBAL unsigned *target = (GLOBAL unsigned *)list[0];
    *target = *target * 5 + amount;
}

// Reverses each group of 16 elements.
KERNEL mirror(GLOBAL unsigned *data SCRATCH_PARAMETER) {
    SCRATCH
    scratch[IN_GROUP] = data[ID];
    SYNC;
    data[ID] = scratch[15 - IN_GROUP];
}
