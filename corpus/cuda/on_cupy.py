"""CuPy. Usage: on_cupy.py FUNCTION"""

import sys
import threading

import cupy as cp

# It goes by the clock, since other processes may take most of the card's time.
NAP = r"""
extern "C" __global__ void nap(int milliseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    for (int turns = 0; turns < 4 * milliseconds; turns++) {
        __nanosleep(1000000);
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
        if (now - start > milliseconds * 1000000ull) return;
    }
}"""


def arrays() -> None:
    """Uses CuPy's own kernels, cuBLAS, an event, a graph and the memory pool."""
    with cp.cuda.Stream(non_blocking=True) as stream:
        matrix = cp.arange(64 * 64, dtype=cp.float64).reshape(64, 64)
        product = matrix @ matrix
        product += 1
        stream.begin_capture()
        product += 1
        graph = stream.end_capture()
        graph.launch(stream)
        stream.record().synchronize()
    print(float(product.sum()))
    del matrix, product
    cp.get_default_memory_pool().free_all_blocks()


def callback() -> object:
    """The driver still owes a call into Python when the script ends."""
    stream = cp.cuda.Stream(non_blocking=True)
    cp.RawKernel(NAP, "nap")((1,), (1,), (cp.int32(2000),), stream=stream)
    stream.launch_host_func(lambda _data: None, None)
    return stream


def daemon() -> None:
    busy = threading.Event()

    def work() -> None:
        while True:
            cp.arange(1 << 20).get()
            busy.set()

    print(cp.arange(4).get(), flush=True)
    threading.Thread(target=work, daemon=True).start()
    busy.wait()


kept_to_the_end = globals()[sys.argv[1]]()
