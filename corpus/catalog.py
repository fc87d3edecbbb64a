"""The programs of the corpus. `scripts/corpus` installs those on OpenCL."""

import sys
from glob import glob
from typing import Any

from program import HERE, Program
from seeds import staged

NUMBERS = r"[ \t]*-?\d[\d.e+-]*[ \t]*"
PIGLIT = next(iter(glob("/usr/lib/*/piglit")), "/usr/lib/piglit")
CXX = 'c++ -std=c++17 -g -w -I"$CORPUS/protect" -DCL_TARGET_OPENCL_VERSION=120 -o program'
NVCC = 'nvcc -std=c++17 -I"$CORPUS/protect" -ldl'


def pyopencl(ending: str, **rest: Any) -> Program:
    command = [sys.executable, f"{HERE}/opencl/pyopencl_endings.py", ending.replace("-", "_")]
    return Program(f"pyopencl-{ending}", command, **rest)


def library(name: str, **rest: Any) -> Program:
    return Program(name, [sys.executable, f"{HERE}/opencl/libraries.py", name.replace("-", "_")], **rest)


def cpp(name: str, source: str, **rest: Any) -> Program:
    build = f'{CXX} "$CORPUS/opencl/{source}" -lOpenCL -ldl -pthread'
    return Program(name, ["./program"], build=build, calls_protect=True, **rest)


def java(name: str, argument: str, **rest: Any) -> Program:
    jna = "/usr/share/java/jna.jar"
    build = f'javac -cp {jna} -d . "$CORPUS/opencl/Host.java"'
    return Program(name, ["java", "-cp", f"{jna}:.", "Host", argument], build=build, **rest)


def halide(name: str, target: str, driver: str, **rest: Any) -> Program:
    build = f"""headers=$("{sys.executable}" "$CORPUS/opencl/halide_pipeline.py" host-{target})
    {CXX} -I"$headers" -I. "$CORPUS/opencl/halide_main.cpp" doubled.a -ldl -pthread"""
    return Program(name, ["./program"], driver, build, must_crash=True, calls_protect=True, **rest)


PYOPENCL_TESTS = f'tar -xzf "{sys.prefix}"/sources/pyopencl-*.tar.gz --strip-components=2 --wildcards "*/test/*"'
FFMPEG = "ffmpeg -v error -init_hw_device opencl=cl -filter_hw_device cl -f lavfi -i testsrc=duration=1:size=160x120"
FFMPEG += " -vf format=rgba,hwupload,avgblur_opencl,transpose_opencl,hwdownload,format=rgba -f md5 -"
PIGLIT_TESTS = (
    "api-retain_release-event api-retain_release-mem-object api-enqueue-map-buffer custom-flush-after-enqueue-kernel"
)

OPENCL = [
    halide("halide", "opencl", "oclgrind", finds="late-call", is_quick=True),
    pyopencl("flush", may_crash=True, is_cold=True, is_quick=True),
    pyopencl("daemon", must_crash=True, is_quick=True),
    pyopencl("callback", is_quick=True),
    pyopencl("host-memory", is_quick=True),
    pyopencl("waiting", finds="in-flight-at-exit"),
    pyopencl("processes"),
    Program(
        "pyopencl-tests",
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            "--disable-warnings",
            "test_wrapper.py",
            "test_enqueue_copy.py",
        ],
        build=PYOPENCL_TESTS,
        varying=r"in [\d.]+s.*",
        limit_seconds=300,
    ),
    library("halide-jit"),
    library("opencv", env={"OPENCV_OPENCL_DEVICE": ":CPU:0"}),
    library("opencv-daemon", env={"OPENCV_OPENCL_DEVICE": ":CPU:0"}, may_crash=True),
    library("lightgbm"),
    library("tinygrad", env={"DEV": "CL"}),
    library("openmm"),
    library("clesperanto"),
    library("reikna"),
    library("loopy"),
    library("silx"),
    Program("clinfo", ["clinfo"], varying=NUMBERS),
    Program("clpeak", ["clpeak", "--kernel-latency"], varying=NUMBERS),
    Program("ffmpeg", FFMPEG.split()),
    Program("clblast", ["clblast_test_xaxpy", "-q"]),
    Program("clfft", ["clFFT-client", "--cpu", "-x", "256"], varying=NUMBERS),
    Program("piglit", ["sh", "-ec", f"for test in {PIGLIT_TESTS}; do {PIGLIT}/bin/cl-$test; done"]),
    cpp("boost-compute", "boost_compute.cpp", may_crash=True),
    cpp("viennacl", "viennacl.cpp", may_crash=True),
    java("jvm", "work"),
    java("jvm-daemon", "daemon", may_crash=True),
    java("jvm-callback", "callback"),
    Program(
        "mpi",
        ["mpiexec.mpich", "-launcher", "fork", "-hosts", "localhost", "-n", "2", "./program"],
        build='mpicc.mpich -DCL_TARGET_OPENCL_VERSION=120 "$CORPUS/opencl/mpi_sum.c" -lOpenCL -o program',
        env={"UCX_TLS": "self,sm"},
    ),
]


# Sound programs that are easy to make worse, as plans for the stage. Each has a slot, which
# makes the stage finish a launch first: a driver that is still compiling at exit can crash alone.
PLANS = {
    "unflushed-cout": "streams=unsynced turns=4000000000 main.global=nothing,cout",
    "library-joins-its-pool": "worker=joined,step,strict after.global=stop,printf",
    "release-awaits-its-callback": "main.global=allocate,strict,printf",
    "worker-locks-stdout": "worker=abandoned,step,strict,stdio main.global=nothing,printf",
    "idle-thread-reads-a-static": "worker=abandoned,idle,table turns=4000000000 main.global=nothing,printf",
    "signal-exits-in-a-wait": "ending=signal,waiting long=4000000000 main.global=nothing,printf",
}
PYTHON_PLANS = {
    "extension-awaits-a-callback": "turns=600000000 callback=plain main.global=await,printf",
    "daemon-holds-a-lock": "worker=daemon,step,strict main.global=lock,printf",
}
SOUND = [
    staged(name, "pocl", plan.split(), name in PYTHON_PLANS, is_quick=True)
    for name, plan in (PLANS | PYTHON_PLANS).items()
]


def framework(name: str, **rest: Any) -> Program:
    """One function of a script in `cuda/`, on the Python that is on the path."""
    script, _, function = name.partition("-")
    return Program(name, ["python3", f"{HERE}/cuda/on_{script}.py", function], "cuda", **rest)


def cuda_cpp(name: str, source: str, *arguments: str, **rest: Any) -> Program:
    libraries = {"cublas.cu": "-lcublas", "library_worker.cu": "-lcublas -lcufft -lnvrtc"}.get(source, "")
    build = f'{NVCC} "$CORPUS/cuda/{source}" {libraries} -o program'
    home = source.removesuffix(".cu")
    return Program(name, ["./program", *arguments], "cuda", build, home=home, calls_protect=True, **rest)


def plugin(name: str, option: str) -> Program:
    build = f"""{NVCC} {option} -shared -Xcompiler -fPIC "$CORPUS/cuda/plugin.cu" -o plugin.so && strip plugin.so
    {CXX} "$CORPUS/cuda/plugin_host.cpp" -ldl"""
    return Program(name, ["./program"], "cuda", build, must_crash=True, calls_protect=True)


# By default JAX takes three quarters of the card, which parallel runs cannot share.
JAX = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_PLATFORMS": "cuda,cpu"}

CUDA = [
    framework("torch-train"),
    framework("torch-daemon", may_crash=True),
    framework("torch-late", must_crash=True, calls_protect=True),
    framework("torch-convolving", may_crash=True),
    framework("torch-loader"),
    framework("torch-nccl", env={"NCCL_SOCKET_IFNAME": "lo"}),
    framework("triton-add"),
    framework("jax-train", env=JAX),
    framework("cupy-arrays"),
    framework("cupy-callback"),
    framework("cupy-daemon", may_crash=True),
    framework("numba-kernel"),
    cuda_cpp("cublas", "cublas.cu"),
    *(cuda_cpp(f"{it}-worker", "library_worker.cu", it, may_crash=True) for it in ("cublas", "cufft", "nvrtc")),
    cuda_cpp("runtime-printf", "runtime.cu", "printf"),
    cuda_cpp("runtime-graph", "runtime.cu", "graph"),
    cuda_cpp("runtime-workers", "runtime.cu", "workers", may_crash=True),
    cuda_cpp("runtime-exits", "runtime.cu", "exits", may_crash=True),
    cuda_cpp("runtime-reset", "runtime.cu", "reset"),
    plugin("plugin-static-runtime", "-cudart static"),
    plugin("plugin-shared-runtime", "-cudart shared"),
    cuda_cpp("thrust-global", "thrust.cu", must_crash=True),
    Program(
        "thrust-in-python",
        ["python3", "-c", "import ctypes; ctypes.CDLL('./extension.so').fill()"],
        "cuda",
        f'{NVCC} -shared -Xcompiler -fPIC "$CORPUS/cuda/thrust.cu" -o extension.so',
        must_crash=True,
    ),
]

GRAPHICS_BUILDS = {
    "vulkan": f"""glslangValidator --quiet -V --vn SHADER "$CORPUS/graphics/shader.comp" -o shader.h
    {CXX} -I. "$CORPUS/graphics/vulkan.cpp" -lvulkan -ldl -pthread""",
    "egl": f'{CXX} "$CORPUS/graphics/egl.cpp" -lEGL -lGLESv2 -ldl -pthread',
}
VALIDATION = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation"}
GRAPHICS_ENDINGS = ("global", "elf", "submitting", "compiling")


def graphics(api: str, ending: str, driver: str, **rest: Any) -> Program:
    command = ["./program", ending]
    name = f"{driver}-{api}-{ending}"
    build = GRAPHICS_BUILDS[api]
    return Program(name, command, driver, build, home=api, calls_protect=True, is_modelled=False, **rest)


MESA = [
    graphics("egl", "global", "mesa", must_crash=True, is_quick=True),
    # The layer reports the shader that is never destroyed.
    graphics("vulkan", "main", "mesa", varying="0x[0-9a-f]+", env=VALIDATION, is_quick=True),
    graphics("egl", "elf", "mesa", must_crash=True, is_quick=True),
    graphics("egl", "submitting", "mesa", may_crash=True),
    graphics("egl", "compiling", "mesa", may_crash=True, is_quick=True),
    *(graphics("vulkan", ending, "mesa", may_crash=True, is_quick=ending == "global") for ending in GRAPHICS_ENDINGS),
]

GRAPHICS = [
    *(graphics(api, ending, "nvidia", must_crash=True) for api in GRAPHICS_BUILDS for ending in GRAPHICS_ENDINGS),
    halide("halide-vulkan", "vulkan", "nvidia", is_modelled=False),
    Program(
        "wgpu-worker",
        ["bin/wgpu-worker"],
        "nvidia",
        'cargo install --quiet --debug --path "$CORPUS/graphics/wgpu" --root .',
        must_crash=True,
        is_modelled=False,
    ),
]

# This takes minutes to build, and needs both Rust and a GPU, so it runs only by name.
CANDLE = Program(
    "candle-workers",
    ["bin/candle-workers"],
    "cuda",
    'cargo install --quiet --debug --path "$CORPUS/cuda/candle" --root .',
    may_crash=True,
    calls_protect=True,
)
