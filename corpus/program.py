"""What the corpus knows of one program, and how one run of it is made."""

import hashlib
import json
import os
import platform
import signal
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

HERE = Path(__file__).resolve().parent
SOURCES = sorted(path for path in HERE.glob("*/*") if path.suffix in ("", ".h", ".c", ".cpp", ".cu") and path.is_file())
WAYS = ("alone", "run", "protect", "check")
SUCCESS = "status 0"
OPTIONAL_DRIVERS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lastcall/drivers")
ICDS = {
    "pocl": "libpocl.so.2",
    "oclgrind": "/usr/lib/oclgrind/liboclgrind-rt-icd.so",
    "rusticl": "libRusticlOpenCL.so.1",
    "nvidia-opencl": "libnvidia-opencl.so.1",
    "pocl7": f"{OPTIONAL_DRIVERS}/pocl7/lib/libpocl.so.2",
    "intel2026": f"{OPTIONAL_DRIVERS}/intel2026/lib/intel-ocl-cpu/libintelocl.so",
}
DRIVER_VARIABLES = {
    "rusticl": {"RUSTICL_ENABLE": "llvmpipe"},
    "mesa": {
        "VK_DRIVER_FILES": f"/usr/share/vulkan/icd.d/lvp_icd.{platform.machine()}.json",
        "__EGL_VENDOR_LIBRARY_FILENAMES": "/usr/share/glvnd/egl_vendor.d/50_mesa.json",
    },
    # These two bring a newer C++ runtime than a program would load by itself.
    **{name: {"LD_PRELOAD": f"{OPTIONAL_DRIVERS}/{name}/lib/libstdc++.so.6"} for name in ("pocl7", "intel2026")},
}


@dataclass(frozen=True)
class Program:
    name: str
    command: list[str]
    """It runs in the program's own folder, as `build` does."""
    driver: str = "pocl"
    build: str = ""
    """A shell script. `$CORPUS` is this folder."""
    home: str = ""
    """The name of that folder, if programs share one build."""
    env: dict[str, str] = field(default_factory=dict)
    ending: str = SUCCESS
    lines: tuple[str, ...] | None = None
    """All that it prints, in any order, if that is known. Each line begins with the name of its stream."""
    limit_seconds: float = 60
    """A run that takes longer has hung."""
    is_generated: bool = False
    """Nobody knows how it ends alone."""
    is_modelled: bool = True
    """`check` sees the calls of its API."""
    varying: str = ""
    """A pattern for the parts of its output that differ from run to run, such as times."""
    may_crash: bool = False
    """It is known to end badly alone, always or at times. `run` and `protect()` must cure that."""
    must_crash: bool = False
    """The same, and so reliably that a clean ending in every run alone is a fault of the corpus."""
    finds: str = ""
    """A rule that `check` must report."""
    is_cold: bool = False
    """Each run has an empty kernel cache."""
    is_quick: bool = False
    calls_protect: bool = False
    """It calls `lastcall_protect()` itself, if `CORPUS_PROTECT` names the library."""


@dataclass(frozen=True)
class Run:
    ending: str
    stdout: str
    stderr: str
    seconds: float
    ended_at: float = 0
    """By `time.monotonic`."""
    rules: frozenset[str] = frozenset()
    calls: int = 0


class Runner:
    def __init__(self, prefix: Path, folder: Path, builds: Path, stop_at: float) -> None:
        self.prefix = prefix
        self.lastcall = prefix / "bin/lastcall"
        self.library = prefix / "lib/liblastcall.so.0"
        self.folder = folder
        self.builds = builds
        self.sources = hashlib.sha256(b"".join(map(Path.read_bytes, SOURCES))).hexdigest()
        self.build_locks: dict[Path, threading.Lock] = {}
        self.stop_at = stop_at
        self.preload = folder / "libprotect_first.so"
        subprocess.run(["cc", "-shared", "-fPIC", HERE / "protect/first.c", "-ldl", "-o", self.preload], check=True)
        for driver, icd in ICDS.items():
            (folder / "vendors" / driver).mkdir(parents=True)
            (folder / "vendors" / driver / "only.icd").write_text(f"{icd}\n")

    def home(self, program: Program) -> Path:
        home = self.builds / (program.home or program.name)
        home.mkdir(parents=True, exist_ok=True)
        return home

    def environment(self, program: Program) -> dict[str, str]:
        # Drivers fill their caches with every program that they compile.
        caches = {name: f"{self.folder}/cache" for name in ("POCL_CACHE_DIR", "MESA_SHADER_CACHE_DIR")}
        env = os.environ | {"CORPUS": str(HERE)} | caches | DRIVER_VARIABLES.get(program.driver, {}) | program.env
        env["CORPUS_STANDIN"] = f"{self.prefix}/standin"
        if program.driver == "standin":
            env["LD_LIBRARY_PATH"] = env["CORPUS_STANDIN"]
        # A loader would put these drivers ahead of the chosen one.
        env.pop("OCL_ICD_FILENAMES", None)
        if program.driver in ICDS:
            env["OCL_ICD_VENDORS"] = f"{self.folder}/vendors/{program.driver}/"
        return env

    def build(self, program: Program) -> Run | None:
        """Returns the run of the build if that failed. A folder is built once for these sources."""
        done = self.home(program) / ".built"
        with self.build_locks.setdefault(done, threading.Lock()):
            if done.exists() and done.read_text() == self.sources:
                return None
            slow = replace(program, limit_seconds=1800)
            run = self.spawn(slow, ["bash", "-euc", program.build], self.environment(program))
            if run and run.ending == SUCCESS:
                done.write_text(self.sources)
                return None
            return run

    def run(self, program: Program, way: str) -> Run | None:
        """Returns nothing if the time for the whole corpus ran out first."""
        env = self.environment(program)
        with tempfile.TemporaryDirectory(dir=self.folder, ignore_cleanup_errors=True) as scratch:
            if program.is_cold:
                env["POCL_CACHE_DIR"] = scratch
            if way == "check":
                return self.check(program, env, Path(scratch, "findings.json"))
            if way == "protect":
                env |= self.protection(program)
            prefix = [str(self.lastcall), "run", "--"] if way == "run" else []
            return self.spawn(program, prefix + program.command, env)

    def protection(self, program: Program) -> dict[str, str]:
        """The variables that make an unchanged program call `lastcall_protect()` first."""
        env = {"CORPUS_PROTECT": str(self.library)}
        if program.calls_protect:
            return env
        if Path(program.command[0]).name.startswith("python"):
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [f"{HERE}/protect", os.environ.get("PYTHONPATH")]))
        else:
            env["LD_PRELOAD"] = str(self.preload)
        return env

    def check(self, program: Program, env: dict[str, str], file: Path) -> Run | None:
        run = self.spawn(program, [str(self.lastcall), "check", "--json", str(file), "--", *program.command], env)
        if run is None or run.ending not in ("status 0", "status 1", "status 3"):
            return run
        if not file.exists():
            return replace(run, ending="no report")
        document = json.loads(file.read_text())
        rules = frozenset(finding["rule"] for finding in document["findings"])
        # The command's own status is its verdict.
        code = (document["status"] or {}).get("code")
        ending = "crash" if code is None or "crash" in rules else f"status {code}"
        return replace(run, ending=ending, rules=rules, calls=document["calls"])

    def spawn(self, program: Program, command: list[str], env: dict[str, str]) -> Run | None:
        start = time.monotonic()
        if start >= self.stop_at:
            return None
        # Files, not pipes: a descendant that keeps a pipe open would block the reader.
        with (
            tempfile.TemporaryFile("w+", errors="replace") as out,
            tempfile.TemporaryFile("w+", errors="replace") as err,
        ):
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            try:
                child = subprocess.Popen(command, cwd=self.home(program), env=env, start_new_session=True, **streams)
            except OSError as error:
                return Run("no start", "", str(error), 0)
            # `wait` with a limit polls, which would blur the time.
            limit = min(program.limit_seconds, self.stop_at - start)
            timer = threading.Timer(limit, os.killpg, [child.pid, signal.SIGKILL])
            timer.start()
            code = child.wait()
            end = time.monotonic()
            timer.cancel()
            ending = f"status {code}" if code >= 0 else signal.Signals(-code).name
            if end - start >= limit:
                ending = "cut off" if end >= self.stop_at else "hang"
            out.seek(0)
            err.seek(0)
            return Run(ending, out.read(), err.read(), end - start, end)
