"""What the corpus knows of one program, and how one run of it is made."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

HERE = Path(__file__).resolve().parent
WAYS = ("alone", "run", "protect", "check")
SUCCESS = "status 0"
ICDS = {"pocl": "libpocl.so.2", "oclgrind": "/usr/lib/oclgrind/liboclgrind-rt-icd.so"}
HANG_SECONDS = 300


@dataclass(frozen=True)
class Program:
    name: str
    command: list[str]
    """It runs in the program's own folder, as `build` does."""
    driver: str = "pocl"
    build: str = ""
    """A shell script. `$CORPUS` is this folder."""
    env: dict[str, str] = field(default_factory=dict)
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
    """Its `main` begins with `protect_if_asked()`."""


@dataclass(frozen=True)
class Run:
    ending: str
    stdout: str
    stderr: str
    seconds: float
    rules: frozenset[str] = frozenset()
    calls: int = 0


class Runner:
    def __init__(self, lastcall: Path, library: Path, folder: Path, stop_at: float) -> None:
        self.lastcall = lastcall
        self.library = library
        self.folder = folder
        self.stop_at = stop_at
        self.preload = folder / "libprotect_first.so"
        subprocess.run(["cc", "-shared", "-fPIC", HERE / "protect/first.c", "-ldl", "-o", self.preload], check=True)
        for driver, icd in ICDS.items():
            (folder / "vendors" / driver).mkdir(parents=True)
            (folder / "vendors" / driver / "only.icd").write_text(f"{icd}\n")

    def home(self, program: Program) -> Path:
        home = self.folder / "programs" / program.name
        home.mkdir(parents=True, exist_ok=True)
        return home

    def environment(self, program: Program) -> dict[str, str]:
        env = os.environ | {"CORPUS": str(HERE)} | program.env
        # A loader would put these drivers ahead of the chosen one.
        env.pop("OCL_ICD_FILENAMES", None)
        if program.driver in ICDS:
            env["OCL_ICD_VENDORS"] = f"{self.folder}/vendors/{program.driver}/"
        return env

    def build(self, program: Program) -> Run | None:
        return self.spawn(program, ["bash", "-euc", program.build], self.environment(program))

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
        if Path(program.command[0]).name.startswith("python"):
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [f"{HERE}/protect", os.environ.get("PYTHONPATH")]))
        elif not program.calls_protect:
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
        # The command's own status is its verdict, so the program's is read from the last line.
        status = re.search(r"the program exited with (status \d+)\n\Z", run.stderr)
        ending = status[1] if status and "crash" not in rules else "crash"
        return Run(ending, run.stdout, run.stderr, run.seconds, rules, document["calls"])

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
            try:
                code = child.wait(min(HANG_SECONDS, self.stop_at - start))
                ending = f"status {code}" if code >= 0 else signal.Signals(-code).name
            except subprocess.TimeoutExpired:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
                ending = "cut off" if time.monotonic() >= self.stop_at else "hang"
            seconds = time.monotonic() - start
            out.seek(0)
            err.seek(0)
            return Run(ending, out.read(), err.read(), seconds)
