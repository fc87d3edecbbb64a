"""Python on Windows: an extension that uses the handles, what the package lacks, and the end of descendants."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

import lastcall
from lastcall.testing import Ending

ENDINGS = Path(__file__).parents[2] / "examples/hosts/python/endings.py"
SLEEP = [sys.executable, "-c", "import time; time.sleep(600)"]


@pytest.mark.parametrize(
    ("ending", "status", "text"),
    [
        ("globals_and_cycles", 0, "late use refused"),
        ("daemon_threads", 0, "script ends"),
        ("sys_exit", 3, "callback saw shutdown"),
        ("spawn", 0, "spawned child computed"),
    ],
)
def test_extension_ends_well(exit_test, ending, status, text):
    exit_test([sys.executable, ENDINGS, ending], runs=3, status=status, check=lambda run: text in run.stdout)


def leave_the_extension_to_the_guard():
    import atexit
    import ctypes

    import scaler

    atexit.unregister(scaler.shutdown)
    vector = scaler.Vector([1.0] * 100_000)
    vector.scale(2.0)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(vector))


def test_guard_releases_what_an_extension_leaves(exit_test):
    summary = exit_test(leave_the_extension_to_the_guard, runs=3, allow=[Ending.LEAKED])
    assert summary.counts == {Ending.LEAKED: 3}


def test_protect_and_the_command_say_that_they_do_not_exist():
    with pytest.warns(lastcall.ProtectWarning, match="nothing is protected: that needs .*Linux"):
        assert not lastcall.protect()
    ended = subprocess.run([sys.executable, "-m", "lastcall", "run", "--", "program"], capture_output=True, text=True)
    assert ended.returncode > 0 and "only on Linux" in ended.stderr


def crash():
    import ctypes

    ctypes.WinDLL("kernel32").ExitProcess(0xC0000005)


def test_crash_and_hang_are_named(exit_test):
    with pytest.raises(AssertionError, match="killed by a signal, seed 0, status 0xc0000005"):
        exit_test(crash, runs=1)
    with pytest.raises(AssertionError, match="1 hung"):
        exit_test(SLEEP, runs=1, time_limit=0.5)


def start_descendant(path, then_sleep):
    """Windows removes no file while a process has it open."""
    subprocess.Popen(SLEEP, stdout=open(path, "w"))
    Path(path).with_suffix(".started").touch()
    time.sleep(then_sleep)


def wait_until(is_so):
    limit = time.monotonic() + 60
    while not is_so():
        assert time.monotonic() < limit
        time.sleep(0.01)


def is_removed(path):
    try:
        path.unlink()
    except PermissionError:
        return False
    return True


def test_descendant_does_not_outlive_its_run(exit_test, tmp_path):
    exit_test(start_descendant, args=[tmp_path / "held", 0], runs=1)
    wait_until(lambda: is_removed(tmp_path / "held"))


def test_descendant_does_not_outlive_a_test_that_is_killed(tmp_path):
    held = tmp_path / "held"
    script = f"import lastcall.testing as t, {__name__} as m; t.exit_test(m.start_descendant, args=[r'{held}', 600])"
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parent) as test:
        wait_until(held.with_suffix(".started").exists)
        assert not is_removed(held)
        test.kill()
    wait_until(lambda: is_removed(held))
