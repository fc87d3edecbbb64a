"""What the package raises, and what it warns of."""


class Error(RuntimeError):
    """A call was refused."""


class ShutDown(Error):
    """The runtime was shut down, or the interpreter is ending."""


class Released(Error):
    """The object was released, or taken back, while its runtime goes on."""


class Forked(Error):
    """This process is a forked child, and the object is its parent's."""


class ProtectWarning(RuntimeWarning):
    """Says what `protect()` could not cover."""
