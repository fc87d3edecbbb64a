"""Trains a small transformer, with a planted fault or none. Usage: on_torch.py SCENARIO

It prints PyTorch's own figures last.
"""

import json
import sys

import torch

scenario = sys.argv[1]
layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 4).cuda()
optimizer = torch.optim.AdamW(model.parameters())
if scenario == "nccl":
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    torch.distributed.all_reduce(torch.ones(8, device="cuda"))
kept = []
total = 0


def train(batch: torch.Tensor) -> None:
    optimizer.zero_grad()
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()


for step in range(120):
    batch = torch.randn(16, 32 + step * 7 % 33, 256, device="cuda")
    train(batch)
    if scenario == "list":
        kept.append(torch.zeros(1 << 18, device="cuda"))  # planted list
    if scenario == "graph":
        loss = model(batch).square().mean()  # planted graph
        total += loss
if scenario == "captured":
    # The pool grows during the capture, and lastcall then asks the driver for its figure.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ones = torch.ones(1 << 28, device="cuda")
    graph.replay()
    with torch.profiler.profile(profile_memory=True) as profile:
        assert ones.sum().item() == 1 << 28
    assert any(event.device_memory_usage > 0 for event in profile.events())
if scenario == "too-much":
    torch.empty(1 << 40, dtype=torch.uint8, device="cuda")  # planted too-much
torch.cuda.synchronize()
figures = {"in_use": torch.cuda.memory_allocated(), "most_in_use": torch.cuda.max_memory_allocated()}
print(json.dumps({**figures, "reserved": torch.cuda.memory_reserved()}))
