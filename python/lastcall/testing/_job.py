"""A child on Windows, in a job whose processes the system ends when its last handle is closed."""

from __future__ import annotations

import ctypes
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

assert sys.platform == "win32"

CREATE_SUSPENDED = 0x4
PROCESS_ALL_ACCESS = 0x1F0FFF
EXTENDED_LIMIT_INFORMATION = 9
LIMIT_KILL_ON_JOB_CLOSE = 0x2000

kernel = ctypes.WinDLL("kernel32", use_last_error=True)
kernel.CreateJobObjectW.restype = kernel.OpenProcess.restype = c_void_p


class Limits(ctypes.Structure):
    """`JOBOBJECT_EXTENDED_LIMIT_INFORMATION` on 64-bit Windows."""

    _fields_ = [("times", c_uint64 * 2), ("flags", c_uint32), ("rest", c_size_t * 15)]


def checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


@contextmanager
def started(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    with ExitStack() as stack:
        job = c_void_p(checked(kernel.CreateJobObjectW(None, None)))
        stack.callback(kernel.CloseHandle, job)
        limits = Limits(flags=LIMIT_KILL_ON_JOB_CLOSE)
        size = ctypes.sizeof(limits)
        checked(kernel.SetInformationJobObject(job, EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), size))
        # It starts suspended, so that it is in the job before it can start anything.
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, creationflags=CREATE_SUSPENDED, **options)
        stack.callback(child.kill)
        process = c_void_p(checked(kernel.OpenProcess(PROCESS_ALL_ACCESS, False, child.pid)))
        stack.callback(kernel.CloseHandle, process)
        checked(kernel.AssignProcessToJobObject(job, process))
        ctypes.WinDLL("ntdll").NtResumeProcess(process)
        yield child
