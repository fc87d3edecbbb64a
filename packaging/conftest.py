"""What a user would have after each way of installing. `scripts/release` builds the packages and runs these tests."""

import sys
import tarfile

import pytest
from user import CLONE, DIST, PROGRAMS, Environment, examples, run, the


@pytest.fixture(scope="session", autouse=True)
def drivers(tmp_path_factory):
    """Selects PoCL for all, with a cache of its own, and returns the variables that select Oclgrind."""
    vendors = {}
    for name, library in {"pocl": "libpocl.so.2", "oclgrind": "/usr/lib/oclgrind/liboclgrind-rt-icd.so"}.items():
        vendors[name] = tmp_path_factory.mktemp(name)
        (vendors[name] / "only.icd").write_text(f"{library}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("OCL_ICD_FILENAMES", raising=False)
        patch.setenv("OCL_ICD_VENDORS", f"{vendors['pocl']}/")
        patch.setenv("POCL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("LASTCALL_DEVICE", "opencl:0")
        patch.setenv("PYOPENCL_CTX", "0")
        yield {"OCL_ICD_VENDORS": f"{vendors['oclgrind']}/"}


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("wheel"), sys.executable)
    environment.run("pip", "install", "--no-index", the(DIST.glob("*.whl")))
    return environment


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    """The prefix, unpacked where nothing was built."""
    folder = tmp_path_factory.mktemp("archive") / "my tools"
    with tarfile.open(the(DIST.glob("*.tar.gz"))) as file:
        file.extractall(folder, filter="data")
    return the(folder.iterdir())


@pytest.fixture(scope="session")
def halide(tmp_path_factory, drivers):
    """A folder with `main.cpp`, a Halide program that knows nothing of lastcall, and its crashing build `program`."""
    folder = tmp_path_factory.mktemp("halide")
    opencl = CLONE / "corpus/opencl"
    headers = run(PROGRAMS / "bin/python3", opencl / "halide_pipeline.py", "host-opencl", cwd=folder).stdout.strip()
    lines = (opencl / "halide_main.cpp").read_text().splitlines(keepends=True)
    (folder / "main.cpp").write_text("".join(line for line in lines if "protect" not in line))
    flags = ["-std=c++17", f"-I{headers}", f"-I{folder}"]
    libraries = [f"{folder}/doubled.a", "-ldl", "-pthread"]
    run("c++", *flags, "main.cpp", *libraries, "-o", "program", cwd=folder)
    assert run(folder / "program", env=drivers, status=None).returncode < 0
    # With these, a CMake project builds it without naming Halide.
    (folder / "halide.cmake").write_text(
        f'set(CMAKE_CXX_FLAGS "{" ".join(flags)}" CACHE STRING "")\n'
        f'set(CMAKE_CXX_STANDARD_LIBRARIES "{" ".join(libraries)}" CACHE STRING "")\n'
    )
    return folder


def pytest_generate_tests(metafunc):
    """A test marked `examples(language, start)` gets each such example of the manual as `example`."""
    if marker := metafunc.definition.get_closest_marker("examples"):
        found = examples(*marker.args)
        assert found
        metafunc.parametrize("example", [it.code for it in found], ids=[it.place for it in found])


def pytest_configure(config):
    config.addinivalue_line("markers", "examples(language, start): runs for each such example of the manual")
