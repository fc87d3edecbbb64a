"""How each run of an exit test ended, and how that is told."""

from __future__ import annotations

import enum
import json
import signal
from collections import Counter
from dataclasses import dataclass, field

from . import _seed

MOST_PRINTED = 16 << 10
# The statuses of a process that crashed on Windows.
EXCEPTIONS = range(0xC000_0000, 0xD000_0000)


class Ending(enum.Enum):
    """How a run ended. Where several apply, it is the first here that the test does not allow."""

    HUNG = "hung"
    """It was still running at the time limit."""
    KILLED = "killed by a signal"
    """Or, on Windows, by an exception."""
    RAISED = "raised"
    """One of its threads printed a traceback."""
    WRONG_STATUS = "wrong status"
    ABANDONED = "abandoned"
    """The exit guard abandoned an object, failed to release one, or did not finish."""
    FAILED_CHECK = "failed its check"
    LEAKED = "leaked"
    """The exit guard released objects that were still referred to. That is safe, so allow it where it is meant."""
    CLEAN = "clean"


@dataclass(frozen=True)
class Run:
    """One child process, after its end."""

    seed: int
    status: int | None
    """As `subprocess` has it, negative for a signal. `None` if it hung."""
    stdout: str
    stderr: str
    reports: tuple[str, ...]
    """The exit guard's, as JSON, one for each process that ran it."""
    complaint: str = ""
    """What the test's own check said."""

    def __str__(self) -> str:
        if self.status is None:
            how = "stopped at the time limit"
        elif self.status < 0:
            how = f"{signal.strsignal(-self.status)}"
        else:
            how = f"status {self.status:#x}" if self.status in EXCEPTIONS else f"status {self.status}"
        sections = [("stdout", self.stdout), ("stderr", self.stderr), ("the check", self.complaint)]
        sections += [("the guard's report", report) for report in self.reports]
        shown = [f"--- {title}\n{text[-MOST_PRINTED:].rstrip()}" for title, text in sections if text]
        return "\n".join([f"seed {self.seed}, {how}", *shown])


def faults(run: Run, expected_status: int) -> list[Ending]:
    """All that is amiss, worst first."""
    # A process that dies while it writes its report leaves a part of one.
    reports = [json.loads(report) if report.endswith("}\n") else {} for report in run.reports]
    is_unexpected = run.status not in (None, expected_status)
    is_killed = run.status is not None and (run.status < 0 or (is_unexpected and run.status in EXCEPTIONS))
    applies = {
        Ending.HUNG: run.status is None,
        Ending.KILLED: is_killed,
        Ending.RAISED: "Traceback (most recent call last):" in run.stderr,
        Ending.WRONG_STATUS: is_unexpected and not is_killed,
        Ending.ABANDONED: not all(report.get("clean") for report in reports),
        Ending.FAILED_CHECK: bool(run.complaint),
        Ending.LEAKED: any(report.get("live_at_shutdown") for report in reports),
    }
    return [ending for ending, does in applies.items() if does]


@dataclass
class Summary:
    """The result of an exit test."""

    counts: Counter[Ending] = field(default_factory=Counter)
    first_bad: tuple[Ending, Run] | None = None

    def __str__(self) -> str:
        counts = ", ".join(
            f"{self.counts[ending]} {ending.value}" for ending in reversed(Ending) if self.counts[ending]
        )
        text = f"exit test, {sum(self.counts.values())} run(s): {counts}"
        if self.first_bad:
            ending, run = self.first_bad
            text += f"\nfirst bad run: {ending.value}, {run}"
            text += f"\n--- to repeat it, run this test with {_seed.VARIABLE}={run.seed}"
        return text
