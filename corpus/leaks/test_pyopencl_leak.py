"""Tests for pytest. All make a buffer in the same way, and the last two lose theirs."""

import ctypes

import pyopencl as cl
import pytest


@pytest.fixture(scope="session")
def context() -> cl.Context:
    return cl.Context(cl.get_platforms()[0].get_devices()[:1])


def use_buffer(context: cl.Context, loses_it: bool) -> None:
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 64)
    if loses_it:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(buffer))


def test_first(context: cl.Context) -> None:
    use_buffer(context, False)


@pytest.mark.parametrize("name", ["second", "third"])
def test_later(context: cl.Context, name: str) -> None:
    use_buffer(context, True)
