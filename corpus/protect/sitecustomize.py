"""On PYTHONPATH, this protects a script before its first line, from a library that is loaded late."""

import ctypes
import os
import sys

library = ctypes.CDLL(os.environ["CORPUS_PROTECT"])
library.lastcall_last_error.restype = ctypes.c_char_p
# Python reports an exception here and goes on, so the text is what makes the run fail.
try:
    if library.lastcall_protect() != 0:
        print("lastcall:", library.lastcall_last_error().decode(), file=sys.stderr)
except AttributeError as error:
    print("lastcall:", error, file=sys.stderr)
