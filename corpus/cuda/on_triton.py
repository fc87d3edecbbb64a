"""A Triton kernel, whose launcher calls the driver directly. Usage: on_triton.py FUNCTION"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def add_one(data, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(data + offsets, tl.load(data + offsets) + 1)


def add() -> None:
    data = torch.zeros(1024, device="cuda")
    for _ in range(10):
        add_one[(8,)](data, BLOCK=128)
    print(data.sum().item())


globals()[sys.argv[1]]()
