"""The wheel, and an install from a git URL."""

import json
import os
import platform
import re
import signal
import sys

import pytest
from user import CLONE, DIST, NO_RUST, Environment, run, shell, the

ENDINGS = (CLONE / "corpus/opencl/pyopencl_endings.py").read_text()
INSTALL = f"pip install git+{CLONE.as_uri()}"
ONE_LINE = "import lastcall; lastcall.protect()\n"
AFTER_THE_IMPORT = ENDINGS.replace("import pyopencl as cl\n", f"import pyopencl as cl\n{ONE_LINE}")


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("from-git"), sys.executable)
    shell(INSTALL, env=environment.variables(os.environ["PATH"]))
    return environment


def end(environment, script, ending, **options):
    (environment.folder / "script.py").write_text(script)
    return environment.run("python", "script.py", ending, **options)


def test_one_wheel_serves_every_python_from_3_9(wheel):
    assert the(DIST.glob("*.whl")).name.endswith(f"-py3-none-manylinux_2_28_{platform.machine()}.whl")
    assert "Requires-Python: >=3.9" in the(wheel.packages.glob("lastcall-*/METADATA")).read_text()
    assert (wheel.packages / "lastcall/py.typed").exists()


def test_package_passes_its_own_tests(wheel):
    wheel.run("python", "-m", "pytest", "-q", "-p", "no:cacheprovider", "-W", "error", CLONE / "python/tests")


def test_daemon_threads_crash_without_the_line(wheel):
    assert any(end(wheel, ENDINGS, "daemon", status=None).returncode < 0 for _ in range(20))


@pytest.mark.parametrize("ending", ["daemon", "callback", "host_memory", "processes"])
def test_one_line_gives_pyopencl_a_clean_end(wheel, ending):
    ended = end(wheel, AFTER_THE_IMPORT, ending)
    assert ended.stdout.endswith("the script ends\n") and not ended.stderr


@pytest.mark.parametrize("ending", ["daemon", "callback", "host_memory"])
def test_install_from_git_does_too(from_git, ending):
    assert not end(from_git, ONE_LINE + ENDINGS, ending).stderr


def test_the_line_also_works_as_the_last(wheel):
    assert not end(wheel, ENDINGS + ONE_LINE, "daemon").stderr


@pytest.mark.parametrize("command", [["lastcall"], ["python", "-m", "lastcall"]], ids=["command", "module"])
def test_command_cures_and_checks_halide(wheel, halide, drivers, command, tmp_path):
    assert wheel.run(*command, "run", "--", halide / "program", env=drivers).stdout == "42\n"
    wheel.run(*command, "check", "--json", tmp_path / "found", "--", halide / "program", env=drivers, status=1)
    assert "late-call" in [it["rule"] for it in json.loads((tmp_path / "found").read_text())["findings"]]
    wheel.run(*command, "run", "--", "sh", "-c", "kill -PIPE $$", status=-signal.SIGPIPE)


@pytest.mark.examples("sh", "eval ")
def test_env_of_the_manual_cures_halide_and_pyopencl(wheel, halide, drivers, example):
    assert wheel.run("sh", "-c", f"{example}{halide}/program", env=drivers).stdout == "42\n"
    (wheel.folder / "endings.py").write_text(ENDINGS)
    assert not wheel.run("sh", "-c", f"{example}python endings.py daemon").stderr


@pytest.mark.examples("dockerfile")
def test_library_is_where_the_dockerfile_says(wheel, example):
    assert (wheel.folder / re.search(r"LD_PRELOAD=/usr/local/(\S+)", example)[1]).is_file()


def test_module_finds_the_command_after_an_install_into_a_folder(tmp_path):
    run(sys.executable, "-m", "pip", "install", "--no-index", "--target", tmp_path, the(DIST.glob("*.whl")))
    assert "lastcall" in run(sys.executable, "-m", "lastcall", "--version", env={"PYTHONPATH": tmp_path}).stdout


def test_build_without_rust_says_what_is_missing(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    assert "needs Rust" in run(*build, cwd=CLONE, env=NO_RUST, status=1).stderr


@pytest.mark.examples("sh", "pip install git+")
def test_commands_of_the_manual(from_git, halide, drivers, example):
    install, *lines = example.splitlines()
    assert install.partition("#")[0].strip() == INSTALL
    for line in lines:
        status = int(line.startswith("lastcall check"))
        ended = shell(line, cwd=halide, env=from_git.variables() | drivers, status=status)
        assert ended.stdout == "42\n"


@pytest.mark.examples("sh", "lastcall ")
def test_lines_of_the_manual_find_and_cure_halides_crash(wheel, halide, drivers, example):
    for line in example.splitlines():
        status = int(line.startswith("lastcall check"))
        assert shell(line, cwd=halide, env=wheel.variables() | drivers, status=status).stdout.startswith("42\n")


@pytest.mark.examples("python")
def test_python_of_the_manual(wheel, example, tmp_path):
    (tmp_path / "test_example.py").write_text(example)
    runner = ["-m", "pytest"] if "def test_" in example else []
    assert not wheel.run("python", *runner, "test_example.py", cwd=tmp_path).stderr
