"""The exit test itself."""

from __future__ import annotations

import dataclasses
import os
import shutil
import tempfile
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from . import _child, _seed
from ._summary import Ending, Run, Summary, faults


def exit_test(
    program: Callable[..., object] | Sequence[str | os.PathLike[str]],
    *,
    args: Sequence[object] = (),
    runs: int = 10,
    seed: int = 0,
    time_limit: float = 60,
    status: int = 0,
    allow: Collection[Ending] = (),
    env: Mapping[str, str] | None = None,
    empty_dirs: Collection[str] = (),
    check: Callable[[Run], object] | None = None,
) -> Summary:
    """Runs a program in `runs` child processes, and raises `AssertionError` if one ends badly.

    `program` is a command, as a list, or a function at the top level of a file. That is called with `args`
    in a new interpreter, which ends up to 10 ms after it has returned.

    Each run has its seed in `LASTCALL_TEST_SEED`, counted from `seed`, which varies the moment of exit through
    `linger`. When that variable is set for the test itself, only that run is made.

    A run must end with `status` within `time_limit` seconds, and be clean or end in a way that `allow` lists.
    `env` adds variables. Each variable of `empty_dirs` names a new, empty folder in each run, which gives a
    driver a cold cache. `check` is called with each `Run`, and fails it by a failed `assert` or by returning `False`.
    """
    __tracebackhide__ = True
    if runs < 1 or seed < 0:
        raise ValueError(f"runs is {runs} and seed is {seed}, but they must be at least 1 and 0")
    if isinstance(program, (str, bytes, os.PathLike)) or not program:
        raise TypeError(f"program is {program!r}, but must be a function or a list, such as [sys.executable, 'a.py']")
    if isinstance(empty_dirs, str):
        raise TypeError(f"empty_dirs is a list: write [{empty_dirs!r}]")
    if isinstance(allow, Ending) or not all(isinstance(ending, Ending) for ending in allow):
        raise TypeError(f"allow is {allow!r}, but must be a list, such as [Ending.LEAKED]")

    only = _seed.from_environment()
    summary = Summary()
    with tempfile.TemporaryDirectory(prefix="lastcall-exit-") as name:
        if callable(program):
            command = _child.command_for(program, args, Path(name))
        else:
            command = [os.fspath(word) for word in program] + [str(word) for word in args]
        for number in range(seed, seed + runs) if only is None else [only]:
            run = _checked(_run_once(command, number, env or {}, empty_dirs, time_limit), check)
            found = faults(run, status)
            bad = [ending for ending in found if ending not in allow]
            summary.counts[(bad or found or [Ending.CLEAN])[0]] += 1
            if bad and not summary.first_bad:
                summary.first_bad = (bad[0], run)
    if summary.first_bad:
        raise AssertionError(str(summary))
    return summary


def _run_once(command: list[str], seed: int, env: Mapping[str, str], empty_dirs: Collection[str], limit: float) -> Run:
    folder = Path(tempfile.mkdtemp(prefix="lastcall-exit-"))
    try:
        variables = {**os.environ, **env, _seed.VARIABLE: str(seed), "LASTCALL_REPORT": f"{folder}/%p.json"}
        variables.update({variable: tempfile.mkdtemp(dir=folder) for variable in empty_dirs})
        status = _child.run(command, variables, folder, limit)
        reports = tuple(map(_read, sorted(folder.glob("*.json*"))))
        return Run(seed, status, _read(folder / "stdout"), _read(folder / "stderr"), reports)
    finally:
        # On Windows a descendant that is still being killed keeps its files from being removed.
        shutil.rmtree(folder, ignore_errors=True)


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def _checked(run: Run, check: Callable[[Run], object] | None) -> Run:
    try:
        if check is not None and check(run) is False:
            return dataclasses.replace(run, complaint="it returned False")
    except AssertionError:
        return dataclasses.replace(run, complaint=traceback.format_exc(limit=-1))
    return run
