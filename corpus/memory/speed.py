"""Times PyTorch with no tool, with its own memory history, and with `lastcall memory`, on an NVIDIA GPU.

Usage: lastcall memory -- python3 corpus/memory/speed.py

One process can be a tenth slower than the next. So all three take turns in one, which switches lastcall off by
pointing PyTorch's one call of it back at PyTorch's own function. Nothing else is wrapped on these paths.
"""

import ctypes
import mmap
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import torch

FUNCTION = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
FRAMES = 30
ROUNDS = 100


def address_in(library: str, table: str, column: int) -> int:
    """The address that the function's row has in one of a loaded library's tables."""
    maps = Path("/proc/self/maps").read_text().splitlines()
    mapping = next(line for line in maps if line.endswith(f"/{library}"))
    rows = subprocess.check_output(["readelf", "--wide", table, mapping.split()[-1]], text=True).splitlines()
    offset = next(row for row in rows if FUNCTION in row).split()[column]
    return int(mapping.split("-")[0], 16) + int(offset, 16)


data = torch.zeros(256, device="cuda")
batch = torch.randn(16, 64, 256, device="cuda")
model = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True), 4).cuda()
optimizer = torch.optim.AdamW(model.parameters())

slot = ctypes.c_size_t.from_address(address_in("libc10_cuda.so", "--relocs", 0))
page = ctypes.c_void_p(ctypes.addressof(slot) & -mmap.PAGESIZE)
ctypes.CDLL(None).mprotect(page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE)
hook = slot.value
original = address_in("libc10.so", "--dyn-syms", 1)
assert hook != original, "run this under `lastcall memory`"


def add() -> None:
    for _ in range(100):
        data + data


def step() -> None:
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()


def median_time(function: Callable[[], None], depth: int) -> float:
    if depth > 0:
        return median_time(function, depth - 1)
    times = []
    for _ in range(5):
        start = time.perf_counter()
        function()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


# The module, the timer and the timed function are frames too.
for name, function, calls, depth in [("an allocating operation", add, 100, FRAMES - 3), ("a step", step, 1, 0)]:
    seconds: dict[str, list[float]] = {"no tool": [], "lastcall": [], "PyTorch's history": []}
    for way in [*seconds] * ROUNDS:
        slot.value = hook if way == "lastcall" else original
        history = "all" if way == "PyTorch's history" else None
        torch.cuda.memory._record_memory_history(history, stacks="python", max_entries=100_000)
        seconds[way].append(median_time(function, depth) / calls)
    for way, times in seconds.items():
        ratios = [ours / plain - 1 for ours, plain in zip(times, seconds["no tool"], strict=True)]
        low, median, high = statistics.quantiles(ratios)
        print(f"{name}, {way}: {statistics.median(times) * 1e6:.2f} us, {median:+.1%} ({low:+.1%} to {high:+.1%})")
