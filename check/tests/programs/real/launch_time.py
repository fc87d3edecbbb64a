"""Prints the host's time for a launch from Python. Usage: launch_time.py MODULE prints_launch_time COUNT"""

import statistics
import sys
import time
from collections.abc import Callable

# A batch is shorter than the driver's queue, so the device's time does not count.
BATCH = 200
Calls = tuple[Callable[[], object], Callable[[], object]]


def pyopencl() -> Calls:
    import pyopencl as cl

    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue = cl.CommandQueue(context)
    kernel = cl.Kernel(cl.Program(context, "kernel void add(global int *data) { ++*data; }").build(), "add")
    data = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
    return lambda: kernel(queue, (1,), None, data), queue.finish


def cupy() -> Calls:
    import cupy as cp

    kernel = cp.RawKernel('extern "C" __global__ void add(int *data) { ++*data; }', "add")
    data = cp.empty(1, cp.int32)
    return lambda: kernel((1,), (1,), (data,)), cp.cuda.runtime.deviceSynchronize


def torch() -> Calls:
    import torch

    data = torch.zeros(1, device="cuda")
    return lambda: data.add_(1), torch.cuda.synchronize


launch, wait = globals()[sys.argv[1]]()
times = []
for _ in range(int(sys.argv[3]) // BATCH):
    start = time.perf_counter_ns()
    for _ in range(BATCH):
        launch()
    times.append((time.perf_counter_ns() - start) // BATCH)
    wait()
print("ns", statistics.median_low(times))
