"""PyOpenCL scripts that end while something is still going on. Usage: pyopencl_endings.py FUNCTION"""

import multiprocessing
import os
import sys
import threading

import numpy as np
import pyopencl as cl

SOURCE = """
kernel void wave(global float *out) { out[get_global_id(0)] = sin((float)get_global_id(0)); }
kernel void count(global long *out, long steps) {
    volatile long counted = 0;
    while (counted < steps) counted++;
    out[100000] = counted;
}"""
# More steps than a processor takes while the interpreter ends.
MANY_STEPS = np.int64(5_000_000_000)


def start() -> tuple[cl.CommandQueue, cl.Program]:
    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    return cl.CommandQueue(context), cl.Program(context, SOURCE).build()


def flush() -> object:
    """Ends while the driver may still be compiling the kernel."""
    os.environ["PYOPENCL_NO_CACHE"] = "1"
    queue, program = start()
    out = cl.Buffer(queue.context, cl.mem_flags.WRITE_ONLY, 4096)
    program.wave(queue, (1024,), None, out)
    queue.flush()
    return queue, out


def waiting() -> object:
    """A kernel waits for an event that never comes."""
    queue, program = start()
    out = cl.Buffer(queue.context, cl.mem_flags.WRITE_ONLY, 4096)
    never = cl.UserEvent(queue.context)
    program.wave(queue, (1024,), None, out, wait_for=[never])
    queue.flush()
    return queue, out, never


def daemon() -> None:
    first_queue, program = start()
    busy = threading.Semaphore(0)

    def work(queue: cl.CommandQueue, wave: cl.Kernel) -> None:
        host = np.empty(50_000, np.float32)
        while True:
            out = cl.Buffer(queue.context, cl.mem_flags.WRITE_ONLY, host.nbytes)
            wave(queue, host.shape, None, out)
            cl.enqueue_copy(queue, host, out)
            busy.release()

    for _ in range(3):
        own = (cl.CommandQueue(first_queue.context), cl.Kernel(program, "wave"))
        threading.Thread(target=work, args=own, daemon=True).start()
    for _ in range(30):
        busy.acquire()


def start_counting(flags: int) -> tuple[cl.CommandQueue, cl.Buffer, cl.Event]:
    queue, program = start()
    out = cl.Buffer(queue.context, flags, hostbuf=np.zeros(1 << 22, np.int64))
    count = program.count
    count(queue, (1,), None, out, np.int64(1)).wait()
    event = count(queue, (1,), None, out, MANY_STEPS)
    queue.flush()
    return queue, out, event


def callback() -> object:
    """The driver still owes a call into Python."""
    queue, out, event = start_counting(cl.mem_flags.COPY_HOST_PTR)
    event.set_callback(cl.command_execution_status.COMPLETE, lambda _status: None)
    return queue, out


def host_memory() -> object:
    """A kernel is still to write to an array that the interpreter frees as it ends."""
    return start_counting(cl.mem_flags.USE_HOST_PTR)


def last_of_wave(length: int) -> str:
    queue, program = start()
    host = np.empty(length, np.float32)
    out = cl.Buffer(queue.context, cl.mem_flags.WRITE_ONLY, host.nbytes)
    program.wave(queue, host.shape, None, out)
    cl.enqueue_copy(queue, host, out)
    return f"{host[-1]:.3f}"


def processes() -> None:
    """Children that were forked before the driver started use it, and then the parent does."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.map(last_of_wave, [64, 64]))
    print(last_of_wave(64))


kept_to_the_end = globals()[sys.argv[1]]()
print("the script ends")
