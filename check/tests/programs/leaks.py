"""Leaks a context through ctypes, from a function whose name is not ASCII."""

import ctypes

cuda = ctypes.CDLL("libcuda.so.1")


def größe_λ() -> None:
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)


cuda.cuInit(0)
sorted([1], key=lambda _: größe_λ())
