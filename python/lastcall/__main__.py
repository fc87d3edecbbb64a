"""`python -m lastcall` becomes the `lastcall` command that was installed with this package."""

from __future__ import annotations

import os
import signal
import sys
from importlib import metadata
from pathlib import Path

MISSING = (
    "the `lastcall` command exists only on Linux"
    if sys.platform == "win32"
    else "the `lastcall` command was removed from this installation; install the package again"
)


def find_command() -> Path | None:
    # `pip install --target` moves the command beside the package, and leaves its record as it was.
    places = [Path(__file__).parent.parent / "bin/lastcall"]
    places += [Path(file.locate()) for file in metadata.files("lastcall") or [] if file.match("bin/lastcall")]
    return next((place for place in reversed(places) if place.is_file()), None)


def main() -> None:
    command = find_command()
    if command is None or sys.platform == "win32":
        sys.exit(f"lastcall: {MISSING}")
    # Python ignores these two, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(command, ["lastcall", *sys.argv[1:]])


if __name__ == "__main__":
    main()
