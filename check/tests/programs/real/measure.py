"""Times a launch alone and with lastcall, for docs/protect.md. `scripts/programs` runs it.

Usage: measure.py LASTCALL LIBRARY [PART...]. A part whose program or driver is missing is skipped, visibly.
"""

import argparse
import ctypes
import importlib.util
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
HAS_GPU = Path("/dev/nvidiactl").exists()
ICDS = ["libnvidia-opencl.so.1"] * HAS_GPU + ["libpocl.so.2"]
TIME_LIMIT = 60
WAYS = ["alone", "run", "protect", "check"]


class Bench:
    def __init__(self, lastcall: str, library: str, folder: Path, runs: int, ways: list[str]) -> None:
        self.lastcall = lastcall
        self.library = library
        self.folder = folder
        self.runs = runs
        self.ways = ways

    def icd(self, library: object) -> dict[str, str]:
        vendors = tempfile.mkdtemp(dir=self.folder)
        Path(vendors, "only.icd").write_text(f"{library}\n")
        return {"OCL_ICD_VENDORS": f"{vendors}/"}

    def build(self, name: str, *command: object) -> str:
        program = self.folder / name
        if not program.exists():
            subprocess.run([*map(str, command), "-g", "-o", program], check=True)
        return str(program)

    def scenarios(self, api: str, own_library: str | None = None) -> str:
        library = own_library or ("-l:libcuda.so.1" if api == "cuda" else "-l:libOpenCL.so.1")
        options = ["-std=c++17", "-O2", "-pthread", f'-DBACKEND="{api}.h"', "-L/usr/local/nvidia/lib64"]
        return self.build(f"{api}-{Path(library).name}", "c++", HERE.parent / "scenarios.cpp", *options, library)

    def run(self, way: str, program: list[str], env: dict[str, str]) -> tuple[int, float]:
        """Gives the time, and that over the process's own reference if it has one."""
        prefix = [self.lastcall, way, "--"] if way in ("run", "check") else []
        env = os.environ | env | ({"PROTECT_WITH": self.library} if way == "protect" else {})
        ended = subprocess.run(prefix + program, env=env, capture_output=True, text=True, timeout=TIME_LIMIT)
        if not (time := re.search(r"^ns (\d+)$", ended.stdout, re.M)):
            sys.exit(f"{way}: {program} printed no time:\n{ended.stderr}")
        reference = re.search(r"^reference (\d+)$", ended.stdout, re.M)
        return int(time[1]), int(time[1]) / int(reference[1] if reference else 1)

    def launch_time(self, name: str, program: list[str], env: dict[str, str]) -> None:
        results: dict[str, list[tuple[int, float]]] = {way: [] for way in ["alone", *self.ways]}
        for way in [*results] * self.runs:
            results[way].append(self.run(way, [*program, "prints_launch_time", "50000"], env))
        usual = statistics.median(relative for _, relative in results["alone"])
        print(f"{name}: ns for a launch, and ratio, each as median (range)")
        for way, each in results.items():
            times, ratios = [time for time, _ in each], [relative / usual for _, relative in each]
            print(f"  {way}: {spread(times, '.0f')}, {spread(ratios, '.3f')}")


def spread(values: Sequence[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def opencl_time(bench: Bench) -> None:
    for library in ICDS:
        bench.launch_time(library, [bench.scenarios("opencl")], bench.icd(library))


def probe_time(bench: Bench) -> None:
    """Times launches on a libcuda that does nothing, which leaves the probe's own cost."""
    bodies = dict.fromkeys(re.findall(r"^int (cu\w+)", (HERE.parent / "cuda.h").read_text(), re.M), "() { return 0; }")
    bodies["cuCtxGetCurrent"] = "() { return 0; }"
    bodies["cuModuleGetFunction"] = "(long *kernel) { return *kernel = 1, 0; }"
    bodies["cuFuncGetParamInfo"] = "(long kernel, long index, long *offset, long *size) { return *size = 8, index; }"
    source = bench.folder / "empty.c"
    source.write_text("".join(f"int {name}{body}\n" for name, body in bodies.items()))
    library = bench.build("libempty.so", "cc", "-O2", "-shared", "-fPIC", source)
    bench.launch_time("an empty driver", [bench.scenarios("cuda", library)], {})


def crowds(bench: Bench) -> None:
    """Times the same calls beside few, many and very many objects that are alive or commands that wait."""
    program = bench.build("crowds", "c++", "-O2", HERE / "crowds.cpp", "-l:libOpenCL.so.1")
    for crowd in ["alive", "pending"]:
        for size in [100, 10_000, 100_000]:
            bench.launch_time(f"{size} {crowd}", [program, crowd, str(size)], bench.icd(ICDS[-1]))


def cuda_time(bench: Bench) -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    # The handle points to glibc's `link_map`, which begins with the library's base.
    base = ctypes.c_size_t.from_address(driver._handle).value
    offset = ctypes.cast(driver.cuLaunchKernel, ctypes.c_void_p).value - base
    program = bench.build("runtime", "nvcc", "-O2", "-arch=native", HERE / "runtime.cu")
    bench.launch_time("runtime API", [program], {"LAUNCH_OFFSET": str(offset)})


def from_python(module: str, icd: str | None = None) -> tuple[Callable[[Bench], None], bool]:
    def time(bench: Bench) -> None:
        script = [sys.executable, str(HERE / "protected.py"), str(HERE / "launch_time.py"), module]
        bench.launch_time(module, script, bench.icd(icd) if icd else {})

    return time, bool(importlib.util.find_spec(module)) and (HAS_GPU or icd is not None)


PARTS: dict[str, tuple[Callable[[Bench], None], bool]] = {
    "probe-time": (probe_time, True),
    "opencl-time": (opencl_time, True),
    "crowds": (crowds, True),
    "cuda-time": (cuda_time, HAS_GPU and bool(shutil.which("nvcc"))),
    "pyopencl-time": from_python("pyopencl", ICDS[0]),
    "cupy-time": from_python("cupy"),
    "pytorch-time": from_python("torch"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lastcall")
    parser.add_argument("library", help="the C library")
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--runs", type=int, default=9, help="runs in each way, which take turns")
    parser.add_argument("--way", action="append", choices=WAYS[1:], help="compare only this one, or these")
    options = parser.parse_intermixed_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is named {', '.join(sorted(unknown))}; there are {', '.join(PARTS)}")
    # A loader would put these drivers first, and PyOpenCL's overruns its heap on an empty list.
    os.environ.pop("OCL_ICD_FILENAMES", None)
    with tempfile.TemporaryDirectory() as folder:
        library = os.path.abspath(options.library)
        bench = Bench(options.lastcall, library, Path(folder), options.runs, options.way or WAYS)
        for name in options.parts or PARTS:
            part, is_available = PARTS[name]
            if is_available:
                part(bench)
            else:
                print(f"{name}: skipped, since its program or driver is missing")
            sys.stdout.flush()


main()
