"""Compares a program's runs with lastcall to its runs alone."""

import collections
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from program import SUCCESS, WAYS, Program, Run

LATE_SECONDS = 1.0


@dataclass
class Outcome:
    program: Program
    runs: dict[str, list[Run]] = field(default_factory=dict)
    failed_build: Run | None = None

    def delay(self, way: str) -> float:
        """The fastest runs are compared, since other work on the machine only ever adds time."""
        if not self.runs.get(way) or not self.runs.get("alone"):
            return 0
        return self.fastest(way) - self.fastest("alone")

    def fastest(self, way: str) -> float:
        return min(run.seconds for run in self.runs[way])

    def late_ways(self) -> list[str]:
        return [way for way in self.runs if self.delay(way) > LATE_SECONDS]

    def shape(self, run: Run) -> str:
        return re.sub(self.program.varying, "#", run.stdout) if self.program.varying else run.stdout

    def faults(self, judges_time: bool) -> Iterator[tuple[str, Run | None]]:
        """Each thing that is wrong, with a run that shows it."""
        if self.failed_build:
            yield "it did not build", self.failed_build
            return
        for way, runs in self.runs.items():
            if not runs:
                yield f"{way}: no run ended before the time was up", None
            yield from {f"{way}: {fault}": run for run in runs for fault in self.faults_of(way, run)}.items()
        alone = self.runs.get("alone", [])
        if alone and self.program.must_crash and all(run.ending == SUCCESS for run in alone):
            yield "alone: it no longer crashes, so it shows no cure", alone[0]
        checks = self.runs.get("check", [])
        if checks and self.program.finds and not any(self.program.finds in run.rules for run in checks):
            yield f"check: it never reported {self.program.finds}", checks[0]
        for way in self.late_ways() if judges_time else []:
            yield f"{way}: {self.delay(way):.1f} s later than alone", None

    def faults_of(self, way: str, run: Run) -> Iterator[str]:
        is_protected = way in ("run", "protect")
        if run.ending != SUCCESS:
            if is_protected or not (self.program.may_crash or self.program.must_crash):
                yield f"it ended with {run.ending}"
            return
        usual = [run for run in self.runs.get("alone", []) if run.ending == SUCCESS]
        # A crash may lose buffered output, but what did arrive is how the whole output begins.
        if usual and self.shape(run) != self.shape(usual[0]):
            yield f"its output differs from this, alone:\n{usual[0].stdout[-1000:]}"
        elif not all(self.shape(run).startswith(self.shape(crashed)) for crashed in self.runs.get("alone", [])):
            yield "its output differs from that of a run that crashed alone"
        was_silent = bool(usual) and not any(run.stderr for run in usual)
        if is_protected and ((was_silent and run.stderr) or "lastcall: " in run.stderr):
            yield "it wrote more to standard error"
        if way == "check" and not run.calls:
            yield "no driver call was seen"

    def cell(self, way: str) -> str:
        runs = self.runs.get(way)
        if not runs:
            return "-"
        bad = collections.Counter(run.ending for run in runs if run.ending != SUCCESS)
        how = f" ({', '.join(bad)})" if bad else ""
        seconds = f"{self.fastest(way):.2f} s" if way == "alone" else f"{self.delay(way):+.2f} s"
        return f"{bad.total()}/{len(runs)}{how}, {seconds}"

    def row(self) -> str:
        rules = sorted({rule for run in self.runs.get("check", []) for rule in run.rules})
        return f"| {' | '.join([self.program.name, *map(self.cell, WAYS), ', '.join(rules)])} |"


HEADER = "| Program | Alone: bad runs, time | `run` | `protect()` | `check` | Findings |\n|---|---|---|---|---|---|"
