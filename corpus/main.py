#!/usr/bin/env python3
"""Runs real programs alone, under `lastcall run`, with `protect()` and under `lastcall check`.

It fails if one ends worse with lastcall, prints something else, or takes a second longer,
or if `run` or `protect()` leaves a known crash uncured. `scripts/corpus` installs the programs.
"""

import argparse
import shlex
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import speed
from catalog import CANDLE, CUDA, GRAPHICS, MESA, OPENCL, SOUND
from program import HERE, WAYS, Program, Runner
from seeds import STAGES, generate
from verdict import HEADER, Outcome

ALL = [*OPENCL, *SOUND, *MESA, *CUDA, *GRAPHICS, CANDLE, *speed.TIMED]
QUICK = [program for program in ALL if program.is_quick]
GROUPS = {"opencl": OPENCL + SOUND, "mesa": MESA, "cuda": CUDA, "graphics": GRAPHICS, "quick": QUICK}
CHOICES = GROUPS | {program.name: [program] for program in ALL}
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

    if failed := pool.submit(runner.build, program).result():
        return Outcome(program, failed_build=failed)
    if options.build_only:
        return Outcome(program)
    if program in speed.TIMED:
        speed.print_rows(program, runner, pool, options.ways, options.runs or 5)
        return Outcome(program)
    if not program.is_cold and not program.is_generated:
        # This run fills the caches of kernels and of files.
        pool.submit(runner.run, program, "alone").result()
    add_rounds(options.ways, options.runs or (1 if program.is_generated else 3))
    # A delay that is only noise goes away with more samples, and a real one stays.
    for _ in range(EXTRA_ROUNDS):
        if outcome.is_in_doubt():
            add_rounds(options.ways, 1)
    return outcome


def above_zero(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number above zero")
    return int(text)


def seed_range(text: str) -> range:
    first, _, last = text.partition("..")
    return range(above_zero(first), above_zero(last or first) + 1)


def words(text: str) -> list[str]:
    return text.split(",")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="corpus", description=__doc__, epilog=f"Names: {', '.join(CHOICES)}.")
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="programs or groups (default: all that this machine can run)"
    )
    parser.add_argument("--seeds", type=seed_range, default=range(0), help="generated programs, such as 7 or 1..100")
    parser.add_argument(
        "--on",
        type=words,
        default=["pocl", "standin", "rusticl", "oclgrind"],
        help=f"what the seeds take turns on: some of {','.join(STAGES)}",
    )
    parser.add_argument("--runs", type=above_zero, help="runs in each way (default: 3, and 1 of a seed)")
    parser.add_argument("--jobs", type=above_zero, default=1, help="runs at a time (default: 1)")
    parser.add_argument("--seconds", type=above_zero, default=24 * 3600, help="stop after this long")
    parser.add_argument("--ways", type=words, default=WAYS, help=f"some of {','.join(WAYS)}")
    parser.add_argument("--builds", type=Path, help="a folder in which the programs' builds are kept")
    parser.add_argument("--build-only", action="store_true", help="fill that folder, to run it on another machine")
    parser.add_argument("--log", type=Path, help="a file for the whole output of each run that shows a fault")
    parser.add_argument("--prefix", type=Path, default=HERE.parent, help="has bin/lastcall and lib/liblastcall.so.0")
    options = parser.parse_intermixed_args()
    lists = ((options.names, CHOICES, "program or group"), (options.ways, WAYS, "way"), (options.on, STAGES, "driver"))
    for given, known, noun in lists:
        if unknown := [name for name in given if name not in known]:
            parser.error(f"no {noun} is named {unknown[0]!r}; there are {', '.join(known)}")
    return options


def report(outcome: Outcome, options: argparse.Namespace) -> list[str]:
    """Prints the program's row, logs the runs that show its faults, and returns a line for each fault."""
    faults = [*outcome.faults()]
    if faults or (outcome.runs and not outcome.program.is_generated):
        print(outcome.row(), flush=True)
    lines = []
    for fault, run in faults:
        lines.append(f"{outcome.program.name}: {fault.splitlines()[0]}")
        output = f"--- stdout\n{run.stdout}--- stderr\n{run.stderr}" if run else ""
        output += f"--- command\n{shlex.join(outcome.program.command)}"
        if options.log:
            with options.log.open("a") as log:
                log.write(f"======== {outcome.program.name}: {fault}\n{output}\n")
        else:
            print(f"======== {outcome.program.name}: {fault}\n{output[-3000:]}", file=sys.stderr)
    return lines


def choose(options: argparse.Namespace) -> list[Program]:
    default = ["opencl", "mesa", *["cuda", "graphics"] * Path("/dev/nvidiactl").exists()]
    names = options.names or ([] if options.seeds else default)
    named = {program.name: program for name in names for program in CHOICES[name]}
    return [*named.values(), *(generate(seed, options.on[seed % len(options.on)]) for seed in options.seeds)]


def main() -> int:
    options = parse_options()
    programs = choose(options)
    start = time.monotonic()
    faults = []
    bad_alone = 0
    print(speed.HEADER if programs[0] in speed.TIMED else HEADER, flush=True)
    with (
        tempfile.TemporaryDirectory(prefix="lastcall-corpus-", ignore_cleanup_errors=True) as folder,
        ThreadPoolExecutor(options.jobs) as runs,
        ThreadPoolExecutor(2 * options.jobs - 1) as measurements,
    ):
        builds = (options.builds or Path(folder, "builds")).resolve()
        runner = Runner(options.prefix.resolve(), Path(folder), builds, start + options.seconds)
        for done in as_completed([measurements.submit(measure, it, runner, runs, options) for it in programs]):
            faults += report(done.result(), options)
            bad_alone += not done.result().is_sound_alone()
    counts = f"{len(programs)} programs, {bad_alone} bad alone, {len(faults)} faults"
    print("", *faults, f"{counts}, {time.monotonic() - start:.0f} s", sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
