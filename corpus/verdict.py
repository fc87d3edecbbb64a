"""Compares a program's runs with lastcall to its runs alone."""

import collections
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from program import WAYS, Program, Run

LATE_SECONDS = 1.0


@dataclass
class Outcome:
    program: Program
    runs: dict[str, list[Run]] = field(default_factory=dict)
    failed_build: Run | None = None

    def is_good(self, run: Run) -> bool:
        lines = self.program.lines
        return run.ending == self.program.ending and (lines is None or sorted(run.stdout.splitlines()) == sorted(lines))

    def is_sound_alone(self) -> bool:
        return all(map(self.is_good, self.runs.get("alone", [])))

    def delay(self, way: str) -> float:
        """The fastest runs are compared, since other work on the machine only ever adds time."""
        if not self.runs.get(way) or not self.runs.get("alone"):
            return 0
        return self.fastest(way) - self.fastest("alone")

    def fastest(self, way: str) -> float:
        return min(run.seconds for run in self.runs[way])

    def late_ways(self) -> list[str]:
        """A generated program that crashes alone may have work left that it does when it is cured."""
        if self.program.is_generated and not self.is_sound_alone():
            return []
        return [way for way in self.runs if self.delay(way) > LATE_SECONDS]

    def is_worse_under_check(self) -> bool:
        """`check` cures nothing, so a program that races with its exit may lose there by chance."""
        checks = self.runs.get("check", [])
        return bool(checks) and self.is_sound_alone() and not any(map(self.is_good, checks))

    def is_in_doubt(self) -> bool:
        """Whether it shows a fault that more runs could prove to be noise."""
        has_not_crashed = self.program.must_crash and self.is_sound_alone()
        return has_not_crashed or self.is_worse_under_check() or bool(self.late_ways())

    def shape(self, run: Run) -> str:
        if self.program.lines:
            # Streams have buffers of their own, so only the order within each is the program's.
            return "\n".join(sorted(run.stdout.splitlines(), key=lambda line: line.split()[0]))
        return re.sub(self.program.varying, "#", run.stdout) if self.program.varying else run.stdout

    def faults(self) -> Iterator[tuple[str, Run | None]]:
        """Each thing that is wrong, with a run that shows it."""
        if self.failed_build:
            yield "it did not build", self.failed_build
            return
        for way, runs in self.runs.items():
            if not runs:
                yield f"{way}: no run ended before the time was up", None
            yield from {f"{way}: {fault}": run for run in runs for fault in self.faults_of(way, run)}.items()
        alone = self.runs.get("alone", [])
        if alone and self.program.must_crash and self.is_sound_alone():
            yield "alone: it no longer crashes, so it shows no cure", alone[0]
        checks = self.runs.get("check", [])
        if checks and self.program.finds and not any(self.program.finds in run.rules for run in checks):
            yield f"check: it never reported {self.program.finds}", checks[0]
        if self.program.is_generated and self.is_worse_under_check():
            yield "check: it never ended as it always did alone", checks[0]
        for way in self.late_ways():
            yield f"{way}: {self.delay(way):.1f} s later than alone", None

    def faults_of(self, way: str, run: Run) -> Iterator[str]:
        is_protected = way in ("run", "protect")
        program = self.program
        if not self.is_good(run):
            if is_protected or not (program.may_crash or program.must_crash or program.is_generated):
                yield "its output is wrong" if run.ending == program.ending else f"it ended with {run.ending}"
            return
        alone = self.runs.get("alone", [])
        usual = [*filter(self.is_good, alone)]
        # A crash may lose buffered output, but what did arrive is how the whole output begins.
        if usual and self.shape(run) != self.shape(usual[0]):
            yield f"its output differs from this, alone:\n{usual[0].stdout[-1000:]}"
        elif program.lines is None and not all(self.shape(run).startswith(self.shape(it)) for it in alone):
            yield "its output differs from that of a run that crashed alone"
        was_silent = bool(usual) and not any(run.stderr for run in usual)
        if is_protected and ((was_silent and run.stderr) or "lastcall: " in run.stderr):
            yield "it wrote more to standard error"
        if way == "check" and program.is_modelled and not run.calls:
            yield "no driver call was seen"

    def cell(self, way: str) -> str:
        runs = self.runs.get(way)
        if not runs:
            return "-"
        bad = collections.Counter(run.ending for run in runs if not self.is_good(run))
        how = f" ({', '.join(bad)})" if bad else ""
        seconds = f"{self.fastest(way):.2f} s" if way == "alone" else f"{self.delay(way):+.2f} s"
        return f"{bad.total()}/{len(runs)}{how}, {seconds}"

    def row(self) -> str:
        rules = sorted({rule for run in self.runs.get("check", []) for rule in run.rules})
        return f"| {' | '.join([self.program.name, *map(self.cell, WAYS), ', '.join(rules)])} |"


HEADER = "| Program | Alone: bad runs, time | `run` | `protect()` | `check` | Findings |\n|---|---|---|---|---|---|"
