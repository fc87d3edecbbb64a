"""The objects that runtimes own, and the two functions through which the C library reaches them.

The library knows an object by its key here. It calls both functions on threads of its own.
"""

from __future__ import annotations

import ctypes
import itertools
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import _native

FAILED = 1


@dataclass(frozen=True)
class Owned:
    value: Any
    label: str
    release: Callable[[Any], object] | None
    drain: Callable[[Any], object] | None


table: dict[int, Owned] = {}
keys = itertools.count(1)


def _attempt(what: str, owned: Owned, function: Callable[[Any], object] | None) -> tuple[int, object]:
    try:
        return _native.OK, None if function is None else function(owned.value)
    except BaseException:
        logging.getLogger("lastcall").exception("the %s of %s failed", what, owned.label)
        return FAILED, None


def _release(key: int) -> int:
    owned = table.pop(key)
    return _attempt("release", owned, owned.release)[0]


def _drain(key: int) -> int:
    owned = table[key]
    status, result = _attempt("drain", owned, owned.drain)
    return _native.PENDING if result is False else status


release = _native.Function(_release)
drain = _native.Function(_drain)

# Neither may be freed when the interpreter ends. A call that overran the deadline may still be inside
# the functions, and an object that was abandoned must not be finalized.
ctypes.pythonapi.Py_IncRef(ctypes.py_object((release, drain, table)))
