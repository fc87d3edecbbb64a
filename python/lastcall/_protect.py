"""Protection of the whole process."""

import warnings

from . import _native
from ._errors import ProtectWarning


def protect() -> bool:
    """Protects the exit of all CUDA and OpenCL code in this process, as `lastcall run` does from outside.

    Call it before or after importing a GPU library, but before using one. It may be called any number
    of times, starts no driver, and succeeds where there is none. A forked child inherits it. A spawned
    child of `multiprocessing` runs the top level of your script again, so call it there.

    Returns whether all is covered. If not, a `ProtectWarning` says what is left, which runs as it would have.
    """
    if _native.library().lastcall_protect() == _native.OK:
        return True
    warnings.warn(_native.last_error(), ProtectWarning, stacklevel=2)
    return False
