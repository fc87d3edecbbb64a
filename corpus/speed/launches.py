"""The same as `launches.cpp`, from Python. Usage: launches.py torch|cupy"""

import ctypes
import os
import sys
import time
from collections.abc import Callable

BATCH = 200
BATCHES = 150
Calls = tuple[Callable[[], object], Callable[[], object]]


def cupy() -> Calls:
    import cupy as cp

    kernel = cp.RawKernel('extern "C" __global__ void add(int *data) { ++*data; }', "add")
    data = cp.empty(1, cp.int32)
    return lambda: kernel((1,), (1,), (data,)), cp.cuda.runtime.deviceSynchronize


def torch() -> Calls:
    import torch

    data = torch.zeros(1, device="cuda")
    return lambda: data.add_(1), torch.cuda.synchronize


def time_a_batch() -> float:
    start = time.perf_counter()
    for _ in range(BATCH):
        launch()
    seconds = time.perf_counter() - start
    wait()
    return seconds / BATCH


launch, wait = globals()[sys.argv[1]]()
print(min(time_a_batch() for _ in range(BATCHES)))
if library := os.environ.get("CORPUS_PROTECT"):
    assert ctypes.CDLL(library).lastcall_protect() == 0
print(min(time_a_batch() for _ in range(BATCHES)))
print(time.monotonic())
