"""Runs a script after `lastcall_protect`, if PROTECT_WITH names the C library. Usage: protected.py SCRIPT [ARG]..."""

import ctypes
import os
import runpy
import sys

if "PROTECT_WITH" in os.environ and ctypes.CDLL(os.environ["PROTECT_WITH"]).lastcall_protect() != 0:
    sys.exit("lastcall_protect failed")
del sys.argv[0]
# The script's objects last until the interpreter ends, as they do when it is run directly.
kept = runpy.run_path(sys.argv[0], run_name="__main__")
