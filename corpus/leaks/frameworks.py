"""A framework's first program. With `leak`, it loses a tensor in each turn. Usage: frameworks.py NAME [leak]"""

import ctypes
import os
import sys
from collections.abc import Callable

# More than any of the allocators puts in a block with others.
SIZE = 6 << 20


def opencv() -> Callable[[], object]:
    os.environ["OPENCV_OPENCL_DEVICE"] = ":CPU:0"
    import cv2
    import numpy as np

    assert cv2.ocl.useOpenCL()

    def step() -> object:
        blurred = cv2.GaussianBlur(cv2.UMat(np.ones((256, 256), np.uint8)), (5, 5), 1)
        assert blurred.get().sum() == 65536
        return blurred

    return step


def tinygrad() -> Callable[[], object]:
    os.environ["DEV"] = "CL"
    from tinygrad import Tensor

    def step() -> object:
        squares = (Tensor([1.0, 2.0, 3.0]) ** 2).realize()
        assert squares.sum().item() == 14
        return squares

    return step


def pytorch() -> Callable[[], object]:
    import torch

    model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.Flatten(), torch.nn.Linear(288, 2)).cuda()

    def step() -> object:
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda.synchronize()
        model(torch.ones(4, 3, 8, 8).pin_memory().cuda()).sum().backward()
        return torch.ones(SIZE, device="cuda")

    return step


def compiled_pytorch() -> Callable[[], object]:
    import torch

    compiled = torch.compile(lambda x: (x.sin() + x.cos()).sum())
    return lambda: compiled(torch.ones(1024, device="cuda")).item()


def jax() -> Callable[[], object]:
    import jax
    import jax.numpy as jnp

    selu = jax.jit(lambda x: 1.05 * jnp.where(x > 0, x, 1.67 * jnp.exp(x) - 1.67))
    square = jax.random.normal(jax.random.key(0), (64, 64))
    return lambda: float(jax.grad(lambda x: selu(x @ x).sum())(square).sum())


def cupy() -> Callable[[], object]:
    import cupy

    def step() -> object:
        square = cupy.ones((64, 64), "f")
        assert (square @ square).sum() == 64**3
        return cupy.ones(SIZE, "f")

    return step


step = globals()[sys.argv[1]]()
for _ in range(20):
    result = step()
    if sys.argv[2:] == ["leak"]:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(result))
