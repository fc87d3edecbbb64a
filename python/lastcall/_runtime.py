"""The graph, for Python's own objects."""

from __future__ import annotations

import ctypes
import logging
import math
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Generic, NoReturn, TypeVar, cast

from . import _exit, _native, _owned
from ._errors import Released
from ._report import Report, report_of

T = TypeVar("T")

LONGEST_DEADLINE = (2**32 - 1) // 1000


class Handle:
    """Owns an id of the C library, and gives it back when it is collected."""

    def __init__(self, number: int) -> None:
        self._id = number
        # At exit the guard releases all in order, and its report tells which were still alive.
        weakref.finalize(self, _native.library().lastcall_drop, number).atexit = False  # type: ignore[misc]

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a lastcall.{type(self).__name__} cannot be copied, or sent to another process")

    @contextmanager
    def _pass(self, value: Callable[[], T]) -> Iterator[T]:
        library = _native.library()
        _native.check(library.lastcall_enter(self._id, None))
        try:
            yield value()
        finally:
            _native.check(library.lastcall_leave(self._id))


class Managed(Handle, Generic[T]):
    """An object that a runtime owns. `Runtime.manage` makes it.

    Once nothing refers to this and its children are gone, the object is drained and released in the background.
    """

    def __init__(self, number: int, key: int, label: str) -> None:
        super().__init__(number)
        self._key = key
        self._label = label
        self._is_disowned = False

    def __repr__(self) -> str:
        return f"<lastcall.Managed {self._label!r}>"

    def enter(self) -> AbstractContextManager[T]:
        """A pass that gives the object. Shutdown waits for it before releasing the object or its ancestors.

        Raises `ShutDown`, `Released` or `Forked` if the object can no longer be used.
        """
        self._check_owned()
        return self._pass(lambda: cast(T, _owned.table[self._key].value))

    def release(self) -> Report:
        """Releases the object and its descendants now, as `Runtime.shutdown` would."""
        self._check_owned()
        return report_of(_native.library().lastcall_release_subtree, self._id)

    def disown(self) -> T:
        """Takes the object back, unreleased. It must have no children, and no other thread may be using it."""
        self._check_owned()
        _native.check(_native.library().lastcall_disown(self._id, None))
        self._is_disowned = True
        return cast(T, _owned.table.pop(self._key).value)

    def _check_owned(self) -> None:
        if self._is_disowned:
            raise Released(f"{self._label} was disowned")


class Runtime(Handle):
    """Owns objects, and releases each one after its children and after the work that uses it.

    That happens at `shutdown`, at the end of a `with` block, or else among the `atexit` hooks, in the place
    of the process's first runtime. `deadline` bounds it, in seconds. The default is `LASTCALL_DEADLINE`, or 10.
    """

    def __init__(self, *, deadline: float | None = None) -> None:
        settings = _native.Settings(ctypes.sizeof(_native.Settings))
        if deadline is not None:
            if not 0 < deadline <= LONGEST_DEADLINE:
                raise ValueError(f"deadline is {deadline!r}, but must be above 0 and at most {LONGEST_DEADLINE} s")
            settings.deadline_ms = math.ceil(deadline * 1000)
        number = _native.Id()
        _native.check(_native.library().lastcall_create(settings, number))
        super().__init__(number.value)
        _exit.arm(os.getpid())

    def __enter__(self) -> Runtime:
        return self

    def __exit__(self, *exception: object) -> None:
        report = self.shutdown()
        if report.is_complete and not report.is_clean:
            logging.getLogger("lastcall").warning("unclean shutdown: %s", report)

    def manage(
        self,
        value: T,
        *,
        release: Callable[[T], object] | None = None,
        drain: Callable[[T], object] | None = None,
        parents: Iterable[Managed[Any]] = (),
        label: str | None = None,
    ) -> Managed[T]:
        """Hands an object over, to be released before its `parents`. After an error it is still the caller's.

        `release` is called with it once. Then, or if there is none, the runtime drops its reference.
        `drain` is for queues and streams: it waits for their work, or returns `False` to be called again.
        At shutdown every drain comes before any release.

        Both run on threads of the library. An exception from either goes to the logger "lastcall" and counts
        in the report. After one from `drain`, the object is abandoned with its ancestors and descendants.
        """
        for name, function in (("release", release), ("drain", drain)):
            if function is not None and not callable(function):
                raise TypeError(f"{name} must be a function of the object, not {type(function).__name__}")
        parents = _checked(parents)
        label = type(value).__qualname__ if label is None else str(label)
        key = next(_owned.keys)
        caller = sys._getframe(1)
        description = _native.Object(
            size=ctypes.sizeof(_native.Object),
            handle=key,
            release=_owned.release,
            drain=_native.Function() if drain is None else _owned.drain,
            parents=(_native.Id * len(parents))(*(parent._id for parent in parents)),
            parent_count=len(parents),
            label=_native.text(label),
            file=_native.text(caller.f_code.co_filename),
            line=caller.f_lineno,
        )
        number = _native.Id()
        _owned.table[key] = _owned.Owned(value, label, release, drain)
        status = _native.library().lastcall_register(self._id, description, number)
        if status != _native.OK:
            del _owned.table[key]
            _native.check(status)
        return Managed(number.value, key, label)

    def enter(self) -> AbstractContextManager[None]:
        """A pass on the whole runtime, for a round of work. Passes nest, and each belongs to its thread.

        Raises `ShutDown` once shutdown has begun. At exit another thread is held for a second first, in which
        the interpreter normally ends.
        """
        return self._pass(lambda: None)

    def shutdown(self) -> Report:
        """Refuses new passes, waits for the open ones, drains, and releases children before parents.

        What is in use or at work at the deadline is abandoned with its ancestors. It may be called again.
        """
        return report_of(_native.library().lastcall_shutdown, self._id)


def _checked(parents: Iterable[Managed[Any]]) -> list[Managed[Any]]:
    if isinstance(parents, Managed):
        raise TypeError("parents is a list: write parents=[parent]")
    parents = list(parents)
    for parent in parents:
        if not isinstance(parent, Managed):
            raise TypeError(f"a parent must be what manage() returned, not {type(parent).__name__}")
        parent._check_owned()
    return parents
