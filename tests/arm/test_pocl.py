"""The aarch64 wheel's command, on a program that crashes on PoCL. `scripts/systems arm` runs this."""

import subprocess
import sys
from pathlib import Path

PROGRAM = [sys.executable, Path(__file__).parents[2] / "corpus/opencl/pyopencl_endings.py", "daemon"]


def end(*command: object) -> tuple[int, str]:
    ended = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, timeout=1800)
    return ended.returncode, ended.stdout


def test_run_cures_busy_daemon_threads() -> None:
    assert any(end(*PROGRAM)[0] < 0 for _ in range(10))
    for _ in range(3):
        assert end(sys.executable, "-m", "lastcall", "run", "--", *PROGRAM) == (0, "the script ends\n")
