"""Holds `lastcall memory` against planted faults, and against the frameworks' own figures, on an NVIDIA GPU.

Usage: python3 corpus/memory/main.py LASTCALL FOLDER. The reports are left in FOLDER.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
LASTCALL = sys.argv[1]
FOLDER = Path(sys.argv[2])
JAX = "import jax; kept = [jax.numpy.ones(1 << 18) + step for step in range(100)]; print({})"

# The source, the scenario, and any variable to set.
CASES = [
    *(("on_torch.py", scenario, "") for scenario in ["healthy", "list", "graph", "too-much", "nccl", "captured"]),
    ("on_torch.py", "list", "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"),
    ("on_torch.py", "list", "PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync"),
    ("on_torch.py", "list", "PYTORCH_NO_CUDA_MEMORY_CACHING=1"),
    *(("on_cupy.py", scenario, "") for scenario in ["healthy", "list", "too-much"]),
    ("jax", "closed-pool", "XLA_PYTHON_CLIENT_MEM_FRACTION=0.02"),
    *(("runtime.cu", scenario, "") for scenario in ["healthy", "list", "too-much", "kinds"]),
]


def program(source: str, scenario: str) -> list[str]:
    if source == "jax":
        return [sys.executable, "-c", JAX]
    if source.endswith(".py"):
        return [sys.executable, str(HERE / source), scenario]
    return [str(FOLDER / "runtime"), scenario]


def judge(source: str, scenario: str, variable: str, run: subprocess.CompletedProcess[str], report: Any) -> None:
    device = report["devices"][0]
    holders = [row["holder"] for row in device["rows"]]
    assert (run.returncode != 0) == (scenario == "too-much"), "the status"
    assert device["driver"]["in_use"] >= device["driver"]["counted"] > 0, "the driver's figure"
    if scenario in ("list", "graph", "too-much"):
        lines = (HERE / source).read_text().splitlines()
        line = next(number for number, text in enumerate(lines, 1) if text.endswith(f"planted {scenario}"))
        opening = run.stderr[run.stderr.index("lastcall: ") :].splitlines()[:2]
        assert f"({source}:{line})" in opening[1], "the planted line"
    assert sum(row["growth"] is not None for row in device["rows"]) == (scenario in ("list", "graph")), "growth"
    if scenario == "closed-pool":
        assert holders[0]["name"] == "JAX" and all(it["kind"] != "line" for it in holders), "the closed pool"
    if scenario == "nccl":
        assert "NCCL" in [holder["name"] for holder in holders], "NCCL's row"
    if scenario == "too-much":
        assert device["out_of_memory"]["requested"] == 1 << 40, "the request"
        return
    own = json.loads(run.stdout.splitlines()[-1])
    if scenario == "kinds":
        assert [it["held"]["in_use"] for it in report["devices"]] == [own["held"], own["pinned"]], own
    elif "Async" in variable or "NO_CUDA" in variable:
        assert device["pools"] == [], "no pool"
        assert (device["driver"]["idle"] > 0) == ("Async" in variable), "the driver's pool"
    elif own:
        assert own.items() <= device["pools"][0].items(), (own, device["pools"])


def passes(number: int) -> bool:
    source, scenario, variable = CASES[number]
    name = " ".join(CASES[number])
    json_file, page, text = (FOLDER / f"{number}.{suffix}" for suffix in ["json", "html", "txt"])
    command = [LASTCALL, "memory", f"--json={json_file}", f"--html={page}", "--", *program(source, scenario)]
    environment = os.environ | dict([variable.split("=")] if variable else [])
    run = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    text.write_text(run.stdout + run.stderr)
    try:
        judge(source, scenario, variable, run, json.loads(json_file.read_text()))
    except (AssertionError, LookupError, TypeError, ValueError) as error:
        print(f"FAILED {name}: {error!r}; see {text}\n", end="", flush=True)
        return False
    print(f"ok {name}\n", end="", flush=True)
    return True


FOLDER.mkdir(parents=True, exist_ok=True)
if not (FOLDER / "runtime").exists():
    subprocess.run(["nvcc", "-g", "-arch=native", HERE / "runtime.cu", "-lcuda", "-o", FOLDER / "runtime"], check=True)
with ThreadPoolExecutor(os.cpu_count()) as workers:
    sys.exit(not all(list(workers.map(passes, range(len(CASES))))))
