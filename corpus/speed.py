"""Times a launch and an exit, alone and with lastcall.

One process can be a tenth slower than the next. So each program times its launches twice, and calls
`protect()` in between: that way's ratio is taken within a process. The others compare processes.
A time is that of the fastest batch of launches, since noise only ever adds to it.
"""

import statistics
from concurrent.futures import Executor
from typing import NamedTuple

from program import HERE, SUCCESS, Program, Runner
from seeds import STAGES

HEADER = (
    "| Program | Way | Launch | Ratio (range) | From the end of `main` to that of the process |\n|---|---|---|---|---|"
)


class Times(NamedTuple):
    before: float
    after: float
    exit: float


def from_cpp(on: str) -> Program:
    api = STAGES[on].build
    compiler = "nvcc -x cu" if api == "runtime" else "c++"
    library = "-l:libOpenCL.so.1" * (api == "opencl")
    build = f"""{compiler} -std=c++17 -O2 -w -DDEVICE='"{api}.h"' -I"$CORPUS/generated" -I"$CORPUS/protect" \
        "$CORPUS/speed/launches.cpp" {library} -ldl -o program"""
    return Program(f"speed-{on}", ["./program"], STAGES[on].driver, build, calls_protect=True)


def from_python(module: str) -> Program:
    return Program(f"speed-{module}", ["python3", f"{HERE}/speed/launches.py", module], "cuda", calls_protect=True)


def beside_crowd(crowd: str, size: int) -> Program:
    """Its time under `check` should not depend on the size."""
    build = 'c++ -std=c++17 -O2 "$CORPUS/speed/crowds.cpp" -l:libOpenCL.so.1 -o program'
    return Program(f"speed-{size}-{crowd}", ["./program", crowd, str(size)], "pocl", build, home="crowds")


TIMED = [
    *map(from_cpp, ["pocl", "nvidia-opencl", "runtime"]),
    *map(from_python, ["torch", "cupy"]),
    *(beside_crowd(crowd, size) for crowd in ["alive", "pending"] for size in [100, 10_000, 100_000]),
]


def time_once(program: Program, runner: Runner, way: str) -> Times:
    run = runner.run(program, way)
    if run is None or run.ending != SUCCESS:
        raise RuntimeError(f"{program.name} failed, {way}: {run}")
    before, after, main_ended = map(float, run.stdout.split())
    return Times(before, after, run.ended_at - main_ended)


def print_rows(program: Program, runner: Runner, pool: Executor, ways: list[str], runs: int) -> None:
    results: dict[str, list[Times]] = {way: [] for way in ["alone", *ways]}
    started = [(way, pool.submit(time_once, program, runner, way)) for way in [*results] * runs]
    for way, future in started:
        results[way].append(future.result())
    for way, each in results.items():

        def cost(times: Times, way: str = way) -> float:
            return times.after / times.before if way == "protect" else times.after

        usual = statistics.median(map(cost, results["alone"]))
        ratios = [cost(times) / usual for times in each]
        launch = f"{statistics.median(times.after for times in each) * 1e6:.2f} µs"
        ratio = f"{statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})"
        exit = f"{statistics.median(times.exit for times in each) * 1e3:.0f} ms"
        print(f"| {program.name} | {way} | {launch} | {ratio} | {exit} |", flush=True)
