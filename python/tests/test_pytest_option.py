"""`pytest --lastcall`, on a suite of a dependent's."""

import json
import subprocess
import sys

import pytest

SUITE = """
import ctypes
import pyopencl as cl
import pytest

@pytest.fixture(scope="session")
def context():
    return cl.Context(cl.get_platforms()[0].get_devices()[:1])

@pytest.fixture
def shelf():
    return []

def test_sound(context, shelf):
    cycle = [cl.Buffer(context, cl.mem_flags.READ_WRITE, 64)]
    cycle.append(cycle)
    shelf.append(cycle)

def test_leaky(context):
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 64)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(buffer))

def test_without_a_driver():
    pass

def test_wrong():
    assert False
"""

CACHED = """
import pyopencl as cl
import pytest

context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
cache = []

def test_fills_the_cache():
    cache.append(cl.Buffer(context, cl.mem_flags.READ_WRITE, 2048))

@pytest.mark.no_lastcall
def test_exempt():
    import ctypes
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(cl.Buffer(cl.Context(context.devices), 1, 64)))
"""

ARRAYS = """
import numpy as np
import pyopencl.array

def test_arrays(context):
    ones = cl.array.to_device(cl.CommandQueue(context), np.ones(8, np.float32))
    assert (ones + ones).get()[0] == 2
"""

PLAIN = """
import sys

tries = []

def test_passes_the_second_time():
    tries.append(1)
    assert len(tries) == 2

def test_is_in_development_mode():
    assert sys.flags.dev_mode
"""


@pytest.fixture
def session(tmp_path):
    pytest.importorskip("pyopencl")

    def run(*options, suite=SUITE, python=("-m", "pytest")):
        (tmp_path / "test_suite.py").write_text(suite)
        command = [sys.executable, *python, "--lastcall", "-rfE", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    return run


def test_only_the_test_at_fault_fails(session):
    ended = session("-k", "not wrong")
    assert ended.returncode == 1
    assert "FAILED test_suite.py::test_leaky" in ended.stdout
    assert "1 failed, 2 passed" in ended.stdout
    assert "test_suite.py:20)" in ended.stdout


@pytest.mark.parametrize(
    ("options", "status"),
    [
        (["-k", "sound"], 0),
        (["-k", "without_a_driver"], 0),
        (["-k", "wrong"], 1),
        (["-k", "nothing_has_this_name"], 5),
        (["-k", "leaky", "--lastcall-options=--allow leak"], 0),
        (["--lastcall-options=--allow nonsense"], 4),
    ],
)
def test_status_is_pytests(session, options, status):
    ended = session(*options)
    assert ended.returncode == status, ended.stdout + ended.stderr


def test_every_output_has_the_finding_that_failed_a_test(session, tmp_path):
    outputs = "--lastcall-options=--sarif found.sarif --write-suppressions known.txt"
    ended = session("--strict-markers", outputs, suite=CACHED)
    assert ended.returncode == 1 and "1 failed, 1 passed" in ended.stdout
    (result,) = json.loads((tmp_path / "found.sarif").read_text())["runs"][0]["results"]
    for text in [ended.stdout, ended.stderr, result["message"]["text"]]:
        assert "(2 KiB) outlived the test" in text
    assert "frames of pytest" in ended.stderr and "pluggy" not in ended.stderr

    ended = session("--lastcall-options=--suppressions known.txt", suite=CACHED)
    assert ended.returncode == 0 and "unused" not in ended.stderr, ended.stdout + ended.stderr


def test_framework_covers_pyopencls_kernels_and_no_buffer(session):
    assert "1 failed" in session("-k", "arrays", suite=SUITE + ARRAYS).stdout
    ended = session("-k", "arrays or leaky", "--lastcall-options=--framework pyopencl", suite=SUITE + ARRAYS)
    assert "FAILED test_suite.py::test_leaky" in ended.stdout and "1 failed, 1 passed" in ended.stdout


def test_interpreter_keeps_its_flags(session):
    ended = session("-k", "development", suite=PLAIN, python=("-X", "dev", "-m", "pytest"))
    assert ended.returncode == 0, ended.stdout + ended.stderr


def test_program_that_calls_pytest_goes_on_afterwards(session):
    program = "import pytest, sys; print('status', int(pytest.main(sys.argv[1:])))"
    ended = session("-k", "development", suite=PLAIN, python=("-X", "dev", "-c", program))
    assert ended.stdout.endswith("status 0\n") and "lastcall: " in ended.stderr, ended.stdout + ended.stderr


def test_coverage_has_the_lines_that_ran(session, tmp_path):
    coverage = pytest.importorskip("coverage")
    assert session("-k", "sound", python=("-m", "coverage", "run", "-m", "pytest")).returncode == 0
    data = coverage.CoverageData(str(tmp_path / ".coverage"))
    data.read()
    assert SUITE.splitlines().index("    shelf.append(cycle)") + 1 in data.lines(str(tmp_path / "test_suite.py"))


def test_failed_test_is_rerun_and_a_leak_still_fails(session):
    pytest.importorskip("pytest_rerunfailures")
    ended = session("--reruns=1", "-k", "second_time or leaky or sound", suite=SUITE + PLAIN)
    assert "FAILED test_suite.py::test_leaky" in ended.stdout and "1 failed, 2 passed" in ended.stdout
