"""What a shutdown did."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from . import _native


@dataclass(frozen=True)
class Node:
    """A managed object, and the place that handed it over."""

    id: int
    label: str
    file: str
    line: int
    parents: tuple[int, ...]


@dataclass(frozen=True)
class Incident:
    """An object that was not released well, and why."""

    node: Node
    reason: str


@dataclass(frozen=True)
class Report:
    """What a shutdown did. `str` gives it as text for people."""

    is_clean: bool
    """It has ended, with nothing abandoned and no release failed."""
    is_complete: bool
    """False if it was only started, as it is under a pass or from a release."""
    released: tuple[Node, ...]
    """In the order of their release."""
    live_at_shutdown: tuple[Node, ...]
    """Those whose `Managed` was still referred to: to a leak test, the leaks."""
    abandoned: tuple[Incident, ...]
    failed: tuple[Incident, ...]
    json: str = field(repr=False)
    """As `LASTCALL_REPORT` has it."""
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


def report_of(teardown: Callable[[int, _native.Id], int], subject: int) -> Report:
    """Calls `lastcall_shutdown` or `lastcall_release_subtree`. An unclean result is a report, and no error."""
    library = _native.library()
    report = _native.Id()
    status = teardown(subject, report)
    if not report.value:
        _native.check(status)
    try:
        summary = _native.Summary(ctypes.sizeof(_native.Summary))
        _native.check(library.lastcall_read_report(report, summary))
        return _parse(summary.json.decode(), summary.text.decode())
    finally:
        library.lastcall_drop(report)


def _parse(document: str, text: str) -> Report:
    fields = json.loads(document)
    return Report(
        is_clean=fields["clean"],
        is_complete=fields["complete"],
        released=tuple(map(_node, fields["released"])),
        live_at_shutdown=tuple(map(_node, fields["live_at_shutdown"])),
        abandoned=tuple(map(_incident, fields["abandoned"])),
        failed=tuple(map(_incident, fields["failed"])),
        json=document,
        _text=text,
    )


def _node(fields: dict[str, Any]) -> Node:
    return Node(fields["id"], fields["label"] or "", fields["file"], fields["line"], tuple(fields["parents"]))


def _incident(fields: dict[str, Any]) -> Incident:
    return Incident(_node(fields["node"]), fields["reason"])
