"""One child process under a time limit, and the program that a child of a function runs."""

from __future__ import annotations

import importlib.util
import inspect
import pickle
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ._seed import linger

if sys.platform == "win32":
    from ._job import started
else:
    from ._group import started

# The longest that a child lives on after its function has returned, in seconds.
WINDOW = 0.01
# The path comes first, since this package may be found only on it.
START = f"""import pickle, sys
with open(sys.argv[1], "rb") as file:
    sys.path[:], *call = pickle.load(file)
from {__name__} import call_function
call_function(*call)"""


def command_for(function: Callable[..., object], arguments: Sequence[object], folder: Path) -> list[str]:
    module = inspect.getmodule(function)
    name = getattr(function, "__qualname__", "")
    file = getattr(module, "__file__", None)
    if module is None or file is None or getattr(module, name, None) is not function:
        raise TypeError(f"a child process cannot find {function!r}: define it at the top level of a file, and use args")
    # Under its own name a script would run its main part again.
    module_name = "__exit_test__" if module.__name__ == "__main__" else module.__name__
    (folder / "call").write_bytes(pickle.dumps((sys.path, module_name, file, name, pickle.dumps(arguments))))
    return [sys.executable, "-c", START, str(folder / "call")]


def call_function(module_name: str, file: str, name: str, arguments: bytes) -> None:
    # By its file, since pytest can import a module under a name that no path leads to.
    spec = importlib.util.spec_from_file_location(module_name, file)
    if spec is None or spec.loader is None:
        raise ImportError(f"{file} is not Python source")
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    getattr(module, name)(*pickle.loads(arguments))
    linger(WINDOW)


def run(command: Sequence[str], env: Mapping[str, str], folder: Path, limit: float) -> int | None:
    """Leaves the output in `folder`, and returns `None` at the limit. Nothing that was started outlives the call."""
    if not shutil.which(command[0], path=env.get("PATH")):
        raise FileNotFoundError(f"{command[0]!r} is no program that can be run")
    # Files, not pipes: a grandchild could keep a pipe open.
    with open(folder / "stdout", "wb") as out, open(folder / "stderr", "wb") as err:
        with started(command, env=env, stdout=out, stderr=err) as child:
            try:
                return child.wait(limit)
            except subprocess.TimeoutExpired:
                pass
    child.wait()
    return None
