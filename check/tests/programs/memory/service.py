"""A service on PyOpenCL that keeps 1 MiB for each request, in a function whose name is markup."""

import time

import pyopencl as cl

context = cl.create_some_context(interactive=False)
kept = []


def serve():
    temporary = cl.Buffer(context, cl.mem_flags.READ_WRITE, 1 << 16)
    kept.append(cl.Buffer(context, cl.mem_flags.READ_WRITE, 1 << 20))  # <b>the leak</b>
    return temporary


names = {"co_name": "<script>\x1b[2J", "co_qualname": "<script>\x1b[2J"}
serve.__code__ = serve.__code__.replace(**{key: name for key, name in names.items() if hasattr(serve.__code__, key)})
for _ in range(50):
    serve()
    time.sleep(0.004)
