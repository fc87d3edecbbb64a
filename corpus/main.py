#!/usr/bin/env python3
"""Runs real programs alone, under `lastcall run`, with `protect()` and under `lastcall check`.

It fails if one ends worse with lastcall, prints something else, or takes a second longer,
or if `run` or `protect()` leaves a known crash uncured. `scripts/corpus` installs the programs.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from catalog import CANDLE, CUDA, OPENCL
from program import HERE, SUCCESS, WAYS, Program, Runner
from verdict import HEADER, Outcome

GROUPS = {"opencl": OPENCL, "cuda": CUDA, "quick": [program for program in OPENCL if program.is_quick]}
CHOICES = GROUPS | {program.name: [program] for program in [*OPENCL, *CUDA, CANDLE]}
EXTRA_ROUNDS = 3


def measure(program: Program, runner: Runner, pool: ThreadPoolExecutor, options: argparse.Namespace) -> Outcome:
    outcome = Outcome(program, {way: [] for way in options.ways})

    def add_rounds(ways: list[str], rounds: int) -> None:
        # The ways take turns, so that each meets the same load.
        started = [(way, pool.submit(runner.run, program, way)) for _ in range(rounds) for way in ways]
        for way, future in started:
            run = future.result()
            if run and run.ending != "cut off":
                outcome.runs[way].append(run)

    built = pool.submit(runner.build, program).result()
    if built and built.ending != SUCCESS:
        return Outcome(program, failed_build=built)
    if not program.is_cold:
        # This run fills the caches of kernels and of files.
        pool.submit(runner.run, program, "alone").result()
    add_rounds(options.ways, options.runs)
    # A delay that is only noise goes away with more samples, and a real one stays.
    for _ in range(0 if options.ignore_time else EXTRA_ROUNDS):
        if outcome.late_ways():
            add_rounds(options.ways, 1)
    return outcome


def above_zero(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number above zero")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="corpus", description=__doc__, epilog=f"Names: {', '.join(CHOICES)}.")
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="programs or groups (default: opencl, and cuda on a GPU)"
    )
    parser.add_argument("--runs", type=above_zero, default=3, help="runs in each way (default: 3)")
    parser.add_argument("--jobs", type=above_zero, default=1, help="runs at a time (default: 1)")
    parser.add_argument("--seconds", type=above_zero, default=24 * 3600, help="stop after this long")
    parser.add_argument("--ways", type=lambda text: text.split(","), default=WAYS, help=f"some of {','.join(WAYS)}")
    parser.add_argument("--ignore-time", action="store_true", help="show delays, but do not fail for them")
    parser.add_argument("--log", type=Path, help="a file for the whole output of each run that shows a fault")
    parser.add_argument("--prefix", type=Path, default=HERE.parent, help="has bin/lastcall and lib/liblastcall.so.0")
    options = parser.parse_intermixed_args()
    for given, known, noun in ((options.names, CHOICES, "program or group"), (options.ways, WAYS, "way")):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"no {noun} is named {unknown[0]!r}; there are {', '.join(known)}")
    return options


def report(outcome: Outcome, options: argparse.Namespace) -> list[str]:
    """Prints the program's row, logs the runs that show its faults, and returns a line for each fault."""
    print(outcome.row(), flush=True)
    lines = []
    for fault, run in outcome.faults(judges_time=not options.ignore_time):
        lines.append(f"{outcome.program.name}: {fault.splitlines()[0]}")
        output = f"--- stdout\n{run.stdout}--- stderr\n{run.stderr}" if run else ""
        if options.log:
            with options.log.open("a") as log:
                log.write(f"======== {outcome.program.name}: {fault}\n{output}\n")
        else:
            print(f"======== {outcome.program.name}: {fault}\n{output[-3000:]}", file=sys.stderr)
    return lines


def main() -> int:
    options = parse_options()
    names = options.names or ["opencl", *["cuda"] * Path("/dev/nvidiactl").exists()]
    programs = {program.name: program for name in names for program in CHOICES[name]}.values()
    prefix = options.prefix.resolve()
    start = time.monotonic()
    faults = []
    print(HEADER, flush=True)
    with (
        tempfile.TemporaryDirectory(prefix="lastcall-corpus-", ignore_cleanup_errors=True) as folder,
        ThreadPoolExecutor(options.jobs) as runs,
        ThreadPoolExecutor(2 * options.jobs - 1) as measurements,
    ):
        runner = Runner(prefix / "bin/lastcall", prefix / "lib/liblastcall.so.0", Path(folder), start + options.seconds)
        for done in as_completed([measurements.submit(measure, it, runner, runs, options) for it in programs]):
            faults += report(done.result(), options)
    print("", *faults, f"{len(programs)} programs, {len(faults)} faults, {time.monotonic() - start:.0f} s", sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
