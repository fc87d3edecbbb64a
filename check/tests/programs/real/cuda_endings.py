"""Scripts that end badly on CUDA, or nearly. Usage: cuda_endings.py torch-daemon|cupy-callback|EXTENSION"""

import ctypes
import sys
import threading

NAP = 'extern "C" __global__ void nap(int milliseconds) { while (milliseconds--) __nanosleep(1000000); }'

if sys.argv[1] == "torch-daemon":
    import torch

    going = threading.Event()

    def work() -> None:
        while True:
            (torch.ones(1 << 20, device="cuda") * 2).sum().item()
            going.set()

    threading.Thread(target=work, daemon=True).start()
    going.wait()
elif sys.argv[1] == "cupy-callback":
    import cupy

    stream = cupy.cuda.Stream(non_blocking=True)
    with stream:
        cupy.RawKernel(NAP, "nap")((1,), (1,), (cupy.int32(2000),))
    stream.launch_host_func(lambda _: None, None)
else:
    ctypes.CDLL(sys.argv[1]).fill()
print("launched")
