"""Runs the exit guard while the interpreter is still whole.

Drains and releases are Python code, and by the time of the C library's own exit handler no Python code can run.
"""

import atexit
import functools
import os
import sys

from . import _native

# Lower than multiprocessing's own finalizers, so that a queue still gets its data out first.
AFTER_QUEUES = -200


class Guard:
    """Acts only in the process that made it: a forked child inherits its parent's hooks."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.run = _native.library().lastcall_run_guard

    def __call__(self) -> None:
        if os.getpid() == self.process:
            self.run()

    # `atexit` never calls a hook that another hook registers, but it does drop it in time.
    __del__ = __call__


@functools.cache
def arm(process: int) -> None:
    """Registers the guard, once for each process id."""
    atexit.register(Guard())
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        from multiprocessing.util import Finalize

        # A forked worker ends with `os._exit`, which runs no `atexit` hook.
        Finalize(None, _native.library().lastcall_run_guard, exitpriority=AFTER_QUEUES)
