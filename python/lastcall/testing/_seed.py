"""The seed of a run, and the moment of exit that it stands for."""

from __future__ import annotations

import os
import time

VARIABLE = "LASTCALL_TEST_SEED"
# Its multiples spread evenly over 0 to 1, however few are taken.
GOLDEN_RATIO = (5**0.5 - 1) / 2


def from_environment() -> int | None:
    text = os.environ.get(VARIABLE, "").strip()
    if text and not text.isdecimal():
        raise ValueError(f"{VARIABLE} is {text!r}, but must be a whole number, such as 7")
    return int(text) if text else None


def linger(longest: float) -> None:
    """Sleeps for a part of `longest` seconds that this run's seed chooses. Without a seed it returns at once."""
    time.sleep(longest * ((from_environment() or 0) * GOLDEN_RATIO % 1))
