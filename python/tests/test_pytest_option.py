"""`pytest --lastcall`, on a suite of a dependent's."""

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


@pytest.fixture
def session(tmp_path):
    pytest.importorskip("pyopencl")
    (tmp_path / "test_suite.py").write_text(SUITE)

    def run(*options):
        command = [sys.executable, "-m", "pytest", "--lastcall", "-rfE", *options]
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
