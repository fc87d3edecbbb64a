"""Builds, launches, flushes and ends, while the driver may still be compiling the kernel.

With `waits`, the kernel waits for an event that never comes.
"""

import sys

import pyopencl as cl

SOURCE = "kernel void fill(global float *out) { out[get_global_id(0)] = sin((float)get_global_id(0)); }"

context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue = cl.CommandQueue(context)
out = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, 4096)
program = cl.Program(context, SOURCE).build()
events = [cl.UserEvent(context)] if "waits" in sys.argv else []
program.fill(queue, (1024,), None, out, wait_for=events)
queue.flush()
print("launched")
