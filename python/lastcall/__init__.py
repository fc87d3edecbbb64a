"""Keeps CUDA and OpenCL programs from crashing when they end.

`protect()` covers all GPU code in the process, with no other change. A `Runtime` releases objects of
your own in order, before the interpreter ends. `lastcall.testing` has exit tests.
"""

from ._errors import Error, Forked, ProtectWarning, Released, ShutDown
from ._protect import protect
from ._report import Incident, Node, Report
from ._runtime import Managed, Runtime

__all__ = [
    "Error",
    "Forked",
    "Incident",
    "Managed",
    "Node",
    "ProtectWarning",
    "Released",
    "Report",
    "Runtime",
    "ShutDown",
    "protect",
]
