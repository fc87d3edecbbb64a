"""Exit tests: the same program in many child processes, each ending at another moment.

Under pytest, `exit_test` is also a fixture of that name.
"""

from ._exit_test import exit_test
from ._seed import linger
from ._summary import Ending, Run, Summary

__all__ = ["Ending", "Run", "Summary", "exit_test", "linger"]
