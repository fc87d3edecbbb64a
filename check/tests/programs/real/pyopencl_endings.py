"""Scripts that end while the device is busy. Usage: pyopencl_endings.py callback|host-memory|daemon"""

import sys
import threading

import numpy as np
import pyopencl as cl

SOURCE = """kernel void count(global int *out, long turns) {
    volatile long turn = 0;
    while (turn < turns) turn++;
    out[1000000] = turn;
}"""
# Seconds of work on a processor.
LONG = np.int64(3e9)
SHORT = np.int64(1)

context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
program = cl.Program(context, SOURCE).build()
queue = cl.CommandQueue(context)
kernel = cl.Kernel(program, "count")
in_host_memory = cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=np.zeros(1 << 24, np.int32))
kernel(queue, (1,), None, in_host_memory, SHORT).wait()


def work(going: threading.Event) -> None:
    own_queue = cl.CommandQueue(context)
    own_kernel = cl.Kernel(program, "count")
    values = np.zeros(1 << 20, np.int32)
    while True:
        buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
        own_kernel(own_queue, (1,), None, buffer, SHORT)
        cl.enqueue_copy(own_queue, values, buffer)
        going.set()


if sys.argv[1] == "daemon":
    for _ in range(3):
        going = threading.Event()
        threading.Thread(target=work, args=(going,), daemon=True).start()
        going.wait()
elif sys.argv[1] == "callback":
    on_device = cl.Buffer(context, cl.mem_flags.READ_WRITE, 1 << 22)
    kernel(queue, (1,), None, on_device, LONG).set_callback(cl.command_execution_status.COMPLETE, lambda status: None)
else:
    kernel(queue, (1,), None, in_host_memory, LONG)
queue.flush()
print("launched")
