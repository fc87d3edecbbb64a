"""The archive, CMake and pkg-config."""

import re
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from user import CLONE, DIST, NO_RUST, examples, run, shell, the

FIND_PACKAGE = the(it.code for it in examples("cmake") if "find_package" in it.code)
FETCH_CONTENT = the(it.code for it in examples("cmake") if "FetchContent" in it.code)


@pytest.fixture
def cures_halide(halide, drivers, tmp_path):
    """Builds Halide's unchanged program with this CMake project, and runs it."""

    def check(project, *options, env=None):
        (tmp_path / "CMakeLists.txt").write_text(project)
        shutil.copy(halide / "main.cpp", tmp_path)
        run("cmake", "-C", halide / "halide.cmake", "-B", "build", "-Werror=dev", *options, cwd=tmp_path, env=env)
        run("cmake", "--build", "build", cwd=tmp_path, env=env)
        for _ in range(3):
            ended = run(tmp_path / "build/app", env=drivers)
            assert (ended.stdout, ended.stderr) == ("42\n", "")

    return check


@pytest.mark.parametrize("is_shared", [False, True], ids=["static", "shared"])
def test_linking_protect_from_the_archive_cures_halide(cures_halide, archive, is_shared):
    options = [f"-DCMAKE_PREFIX_PATH={archive}", f"-DLASTCALL_SHARED={is_shared}"]
    cures_halide(FIND_PACKAGE, *options, env=NO_RUST)


@pytest.mark.parametrize("is_shared", [False, True], ids=["static", "shared"])
def test_program_that_links_protect_can_use_the_c_library_too(archive, tmp_path, is_shared):
    (tmp_path / "CMakeLists.txt").write_text(FIND_PACKAGE)
    (tmp_path / "main.cpp").write_text("#include <lastcall.h>\nint main() { return lastcall_protect(); }\n")
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={archive}", f"-DLASTCALL_SHARED={is_shared}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert not run(tmp_path / "build/app").stderr
    assert ("liblastcall.so.0" in run("readelf", "-d", tmp_path / "build/app").stdout) == is_shared


def test_linking_protect_through_fetch_content_cures_halide(cures_halide, tmp_path):
    cures_halide(FETCH_CONTENT, "-GNinja")
    assert "Linking" not in run("cmake", "--build", tmp_path / "build").stdout


@pytest.mark.examples("sh", "cmake -B")
def test_linking_protect_after_an_install_cures_halide(cures_halide, example, tmp_path):
    shell(example.replace("~", str(tmp_path)), cwd=CLONE)
    cures_halide(FIND_PACKAGE, f"-DCMAKE_PREFIX_PATH={tmp_path}/.local", env=NO_RUST)


def test_plugin_that_links_protect_exports_nothing_of_ours(archive, tmp_path):
    project = FIND_PACKAGE.replace("add_executable(app", "add_library(app SHARED")
    (tmp_path / "CMakeLists.txt").write_text(project)
    (tmp_path / "main.cpp").write_text('extern "C" void start() {}\n')
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={archive}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert run("nm", "-Dj", "--defined-only", tmp_path / "build/libapp.so").stdout == "start\n"
    assert not run(sys.executable, "-c", "import ctypes; ctypes.CDLL('build/libapp.so')", cwd=tmp_path).stderr


@pytest.mark.parametrize(("version", "status"), [("0.1", 0), ("99", 1), ("0.0.1...<0.1", 1)])
def test_find_package_compares_versions(archive, tmp_path, version, status):
    project = f"cmake_minimum_required(VERSION 3.19)\nproject(app NONE)\nfind_package(lastcall {version} REQUIRED)\n"
    (tmp_path / "CMakeLists.txt").write_text(project)
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={archive}", cwd=tmp_path, status=status)


def test_archive_has_the_command(archive, halide, drivers):
    assert run(archive / "bin/lastcall", "run", "--", halide / "program", env=drivers | NO_RUST).stdout == "42\n"


def test_archive_protects_an_environment(archive, halide, drivers, tmp_path):
    # LD_PRELOAD cannot hold the space in the archive's path.
    shutil.copytree(archive, tmp_path / "tools")
    assert shell(f'eval "$(tools/bin/lastcall env)"; {halide}/program', cwd=tmp_path, env=drivers).stdout == "42\n"


def test_archive_needs_no_glibc_after_2_28(archive):
    symbols = run("objdump", "-T", archive / "bin/lastcall", *archive.glob("lib/*.so")).stdout
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", symbols))) <= 28


@pytest.mark.examples("sh", "tar ")
def test_pkg_config_lines_of_the_manual(example, tmp_path):
    shutil.copy(the(DIST.glob("*.tar.gz")), tmp_path)
    (tmp_path / "app.c").write_text("#include <lastcall.h>\nint main(void) { return lastcall_protect(); }\n")
    for line in (lines := example.splitlines(keepends=True)):
        if line.startswith("cc "):
            setup = "".join(it for it in lines if not it.startswith("cc "))
            shell(f"{setup}{line}./a.out", cwd=tmp_path, env=NO_RUST | {"HOME": tmp_path})
            assert (b"protect_first" in (tmp_path / "a.out").read_bytes()) == ("lastcall-protect" in line)


def build_and_run(compiler, source, archive, *options, **how):
    program = source.with_suffix("")
    library = [f"-I{archive}/include", archive / "lib/liblastcall.a", "-pthread", "-ldl"]
    run(*compiler, "-Wall", "-Wextra", "-Werror", source, *library, *options, "-o", program)
    return run(program, **how)


@pytest.mark.examples("c")
def test_c_of_the_manual(archive, example, tmp_path):
    (tmp_path / "example.c").write_text(example)
    assert not build_and_run(["cc"], tmp_path / "example.c", archive, "-lOpenCL").stderr


@pytest.mark.examples("cpp")
def test_cpp_of_the_manual(archive, example, tmp_path):
    (tmp_path / "example.cpp").write_text(example)
    assert not build_and_run(["c++", "-std=c++17"], tmp_path / "example.cpp", archive, "-lOpenCL").stderr


def test_cuda_runtime_example(archive, tmp_path):
    cuda = Path(sysconfig.get_path("purelib"), "nvidia/cu13")
    source = Path(shutil.copy(CLONE / "examples/cuda_runtime/main.cpp", tmp_path))
    options = ["-isystem", cuda / "include", cuda / "lib/libcudart.so.13", f"-Wl,-rpath,{cuda}/lib"]
    ended = build_and_run(["c++", "-std=c++17"], source, archive, *options, status=None)
    if not Path("/dev/nvidiactl").exists():
        assert ended.returncode == 1
        pytest.skip(f"it builds, but running it needs a GPU: {ended.stderr}")
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "7\n", "")
