"""Protection of the whole process."""

import warnings

from . import _native
from ._errors import ProtectWarning


def protect() -> bool:
    """Keeps the GPU drivers of this process working until it has ended, as `lastcall run` does from outside.

    It may be called at any time, also after a device has been used, and any number of times. It starts no
    driver, and succeeds where there is none. A forked child inherits it. A spawned child of
    `multiprocessing` runs the top level of your script again, so call it there.

    Returns whether the process is protected. If not, a `ProtectWarning` says why.
    """
    if _native.library().lastcall_protect() == _native.OK:
        return True
    warnings.warn(_native.last_error(), ProtectWarning, stacklevel=2)
    return False
