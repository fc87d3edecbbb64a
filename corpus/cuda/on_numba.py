"""Numba, which defers its releases. Usage: on_numba.py FUNCTION"""

import sys

import numpy as np
from numba import config, cuda

# numba-cuda still refers to this alias, which NumPy 2.5 has removed.
np.row_stack = np.vstack


@cuda.jit
def square(data):
    index = cuda.grid(1)
    if index < data.size:
        data[index] *= data[index]


def kernel() -> None:
    config.CUDA_LOW_OCCUPANCY_WARNINGS = False
    stream = cuda.stream()
    data = cuda.to_device(np.arange(1024), stream=stream)
    square[8, 128, stream](data)
    stream.synchronize()
    print(data.copy_to_host().sum())


globals()[sys.argv[1]]()
