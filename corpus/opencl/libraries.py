"""A small, ordinary use of each Python library that runs on OpenCL. Usage: libraries.py FUNCTION"""

import sys
import threading

import numpy as np

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.integers(0, 256, (128, 128), np.uint8)


def halide_jit() -> object:
    import halide as hl

    x, outer, inner = hl.Var("x"), hl.Var("outer"), hl.Var("inner")
    squares = hl.Func("squares")
    squares[x] = x * x
    squares.gpu_tile(x, outer, inner, 8)
    result = squares.realize([64], hl.Target("host-opencl-jit"))
    result.copy_to_host()
    return np.asarray(result).sum()


def opencv() -> object:
    import cv2

    assert cv2.ocl.useOpenCL()
    return cv2.Sobel(cv2.GaussianBlur(cv2.UMat(IMAGE), (5, 5), 1), cv2.CV_8U, 1, 0).get().sum()


def opencv_daemon() -> object:
    busy = threading.Event()

    def work() -> None:
        while True:
            opencv()
            busy.set()

    result = opencv()
    threading.Thread(target=work, daemon=True).start()
    busy.wait()
    return result


def lightgbm() -> object:
    import lightgbm as lgb

    features = RANDOM.random((500, 4))
    labels = features[:, 0] > features[:, 1]
    settings = {"objective": "binary", "device": "gpu", "max_bin": 15, "num_threads": 1, "verbose": -1}
    model = lgb.train(settings, lgb.Dataset(features, labels), num_boost_round=3)
    return ((model.predict(features) > 0.5) == labels).sum()


def tinygrad() -> object:
    from tinygrad import Tensor

    matrix = Tensor(IMAGE[:16, :16].astype(np.float32))
    assert matrix.device == "CL"
    return (matrix @ matrix).relu().max().item()


def openmm() -> object:
    import openmm as mm

    system = mm.System()
    bond = mm.HarmonicBondForce()
    bond.addBond(system.addParticle(1), system.addParticle(1), 0.1, 100)
    system.addForce(bond)
    integrator = mm.VerletIntegrator(0.001)
    context = mm.Context(system, integrator, mm.Platform.getPlatformByName("OpenCL"))
    context.setPositions([(0, 0, 0), (0.2, 0, 0)])
    integrator.step(20)
    return f"{context.getState(getPositions=True).getPositions()[1].x:.4f}"


def clesperanto() -> object:
    import pyclesperanto as cle

    return int(cle.pull(cle.maximum_filter(cle.push(IMAGE), radius_x=1, radius_y=1)).sum())


def reikna() -> object:
    from reikna.cluda import ocl_api
    from reikna.fft import FFT

    thread = ocl_api().Thread.create()
    signal = thread.to_device(IMAGE[0].astype(np.complex64))
    FFT(signal).compile(thread)(signal, signal)
    return round(signal.get()[0].real)


def loopy() -> object:
    import loopy as lp
    import pyopencl as cl

    queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    kernel = lp.make_kernel("{ [i]: 0 <= i < n }", "out[i] = 2 * a[i]", lang_version=(2018, 2))
    _, (out,) = kernel.executor(queue.context)(queue, a=IMAGE[0].astype(np.int32))
    return out.sum()


def silx() -> object:
    from silx.opencl.statistics import Statistics

    return Statistics(template=IMAGE.astype(np.float32))(IMAGE.astype(np.float32)).sum


print(globals()[sys.argv[1]]())
