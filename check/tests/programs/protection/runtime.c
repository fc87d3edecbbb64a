// What nvcc makes of a `.cu` file, for NVIDIA's real runtime. It needs no driver.
// An ELF destructor says whether the runtime is still there.
#include "../must.h"

enum { UNLOADING = 4 };

void **__cudaRegisterFatBinary(const void *);
void __cudaRegisterFatBinaryEnd(void **);
void __cudaUnregisterFatBinary(void **);
int cudaGetDeviceCount(int *);

static const unsigned long long NO_KERNELS[] = {0x00100001ba55ed50, 0};
static const struct {
    int magic, version;
    const void *data, *more;
} WRAPPER = {0x466243b1, 1, NO_KERNELS, NULL};

static void **handle;
static int is_registered = 1;
static const char *words = "the program's handler";

static void own_handler(void) { puts(words); }
static void unregister(void) { __cudaUnregisterFatBinary(handle), is_registered = 0; }

__attribute__((constructor)) static void register_file(void) {
    __cudaRegisterFatBinaryEnd(handle = __cudaRegisterFatBinary(&WRAPPER));
    atexit(unregister);
    atexit(own_handler);
}

__attribute__((destructor)) static void look(void) {
    int count;
    printf("runtime %d, kernels %d\n", cudaGetDeviceCount(&count) != UNLOADING, is_registered);
}

int main(void) { protect_if_asked(); }
