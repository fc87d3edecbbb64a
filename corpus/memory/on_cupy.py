"""Serves requests on threads, with a planted fault or none. Usage: on_cupy.py SCENARIO

It prints CuPy's own figures last.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import cupy

scenario = sys.argv[1]
weights = [cupy.ones(1 << 20) for _ in range(20)]
kept = []


def serve(request: int) -> object:
    answer = weights[request % 20] * 2 + 1
    if scenario == "list":
        kept.append(cupy.zeros(1 << 17))  # planted list
    return answer


# The program's own hooks go on working.
with cupy.cuda.memory_hooks.LineProfileHook() as profile:
    serve(0)
assert profile._root.used_bytes > 0
with ThreadPoolExecutor(2) as workers:
    for request in range(1, 300):
        float(workers.submit(serve, request).result().sum())  # type: ignore[attr-defined]
if scenario == "too-much":
    cupy.empty(1 << 40, cupy.uint8)  # planted too-much
pool = cupy.get_default_memory_pool()
print(json.dumps({"in_use": pool.used_bytes(), "reserved": pool.total_bytes()}))
