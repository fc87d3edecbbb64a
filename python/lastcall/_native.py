"""The C library, as lastcall.h declares it. It is loaded at first use, and each call releases the GIL."""

import ctypes
import functools
import sys
from ctypes import POINTER, c_char_p, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

from ._errors import Error, Forked, Released, ShutDown

LIBRARY = "lastcall_capi.dll" if sys.platform == "win32" else "liblastcall.so.0"
OK = 0
PENDING = -(2**31)
ERRORS: dict[int, type[Exception]] = {1: ShutDown, 2: Released, 3: Forked, 4: Released, 5: ValueError}

Id = c_uint64
Function = ctypes.CFUNCTYPE(c_int32, c_void_p)


class Settings(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("deadline_ms", c_uint32),
        ("exit_mode", c_uint32),
        ("overrun", c_uint32),
        ("wake_fd", c_int32),
        ("wake", c_void_p),
        ("wake_data", c_void_p),
    ]


class Object(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("handle", c_void_p),
        ("release", Function),
        ("drain", Function),
        ("parents", POINTER(Id)),
        ("parent_count", c_size_t),
        ("label", c_char_p),
        ("file", c_char_p),
        ("line", c_uint32),
        ("flags", c_uint32),
        ("bytes", c_uint64),
    ]


class Summary(ctypes.Structure):
    _fields_ = [("size", c_size_t), ("counts", c_uint64 * 4), ("text", c_char_p), ("json", c_char_p)]


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(Path(__file__).with_name(LIBRARY)))
    loaded.lastcall_last_error.restype = c_char_p
    loaded.lastcall_create.argtypes = [POINTER(Settings), POINTER(Id)]
    loaded.lastcall_register.argtypes = [Id, POINTER(Object), POINTER(Id)]
    loaded.lastcall_shutdown.argtypes = loaded.lastcall_release_subtree.argtypes = [Id, POINTER(Id)]
    loaded.lastcall_enter.argtypes = loaded.lastcall_disown.argtypes = [Id, c_void_p]
    loaded.lastcall_leave.argtypes = loaded.lastcall_drop.argtypes = [Id]
    loaded.lastcall_read_report.argtypes = [Id, POINTER(Summary)]
    return loaded


def last_error() -> str:
    """Why this thread's last call failed, without the C function's name."""
    message: bytes = library().lastcall_last_error()
    return message.decode().partition(": ")[2]


def check(status: int) -> None:
    if status != OK:
        raise ERRORS.get(status, Error)(last_error())


def text(value: str) -> bytes:
    """A C string that shows all of `value`."""
    return value.replace("\0", "\\0").encode(errors="backslashreplace")
