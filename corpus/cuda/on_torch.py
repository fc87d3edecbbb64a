"""PyTorch, and through it cuBLAS, cuDNN and NCCL. Usage: on_torch.py FUNCTION"""

import ctypes
import os
import sys
import tempfile
import threading
from collections.abc import Callable

import torch


def train() -> None:
    """Trains a small network, replays a graph, and ends with work still queued."""
    torch.backends.cudnn.deterministic = True
    layers = [torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(8 * 14 * 14, 10)]
    model = torch.nn.Sequential(*layers).cuda()
    images = torch.randn(32, 3, 16, 16).pin_memory().cuda(non_blocking=True)
    labels = torch.randint(10, (32,)).cuda()
    for _ in range(20):
        model.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.01 * parameter.grad
    print(f"loss {loss.item():.3f}, cuDNN {torch.backends.cudnn.is_acceptable(images)}")

    counter = torch.zeros(4, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        counter += 1
    for _ in range(3):
        graph.replay()
    print(counter.tolist())
    for _ in range(100):
        graph.replay()


def keep_busy(step: Callable[[], object]) -> None:
    busy = threading.Event()

    def work() -> None:
        while True:
            step()
            busy.set()

    print(step(), flush=True)
    threading.Thread(target=work, daemon=True).start()
    busy.wait()


def daemon() -> None:
    keep_busy(lambda: torch.arange(1 << 20, device="cuda").sum().item())


def convolving() -> None:
    """The daemon thread is inside cuDNN."""
    images, weights = torch.ones(8, 3, 64, 64, device="cuda"), torch.ones(8, 3, 3, 3, device="cuda")
    keep_busy(lambda: torch.nn.functional.conv2d(images, weights).sum().item())


def late() -> None:
    """The same in a notebook, which can call `protect()` only after the driver has started."""
    torch.ones(1, device="cuda")
    if library := os.environ.get("CORPUS_PROTECT"):
        assert ctypes.CDLL(library).lastcall_protect() == 0
    daemon()


def loader() -> None:
    """The workers are forked after the driver has started, and a thread pins their batches."""
    total = torch.zeros((), device="cuda")
    data = torch.utils.data.TensorDataset(torch.arange(64.0))
    for (batch,) in torch.utils.data.DataLoader(data, batch_size=8, num_workers=2, pin_memory=True):
        total += batch.cuda(non_blocking=True).sum()
    print(total.item())


def nccl() -> None:
    with tempfile.TemporaryDirectory() as folder:
        device = torch.device("cuda:0")
        torch.distributed.init_process_group("nccl", f"file://{folder}/store", rank=0, world_size=1, device_id=device)
        values = torch.arange(4.0, device=device)
        torch.distributed.all_reduce(values)
        print(values.tolist())
        torch.distributed.destroy_process_group()


torch.manual_seed(0)
torch.set_num_threads(1)
globals()[sys.argv[1]]()
