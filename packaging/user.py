"""The packages, the manual's examples, and a shell like a user's."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

DIST = Path(os.environ["RELEASE_DIST"])
CLONE = Path(os.environ["RELEASE_CLONE"])
PROGRAMS = Path(os.environ["RELEASE_PROGRAMS"])
PAGES = ["README.md", "docs/embedding.md", "docs/install.md", "docs/python.md", "docs/symptoms.md"]
FOLDERS = [folder for folder in os.get_exec_path() if not any(Path(folder, it).exists() for it in ("cargo", "rustc"))]
NO_RUST = {"PATH": os.pathsep.join(FOLDERS)}


@dataclass(frozen=True)
class Example:
    place: str
    language: str
    code: str


def examples(language: str | None = None, start: str = "") -> list[Example]:
    """The fenced blocks of the pages, but for output, with the clone's address in place of URL."""
    found = []
    for page in PAGES:
        text = (CLONE / page).read_text()
        for block in re.finditer(r"^```(\w*)\n(.*?)^```$", text, re.M | re.S):
            line = text.count("\n", 0, block.start()) + 1
            found.append(Example(f"{page}:{line}", block[1], re.sub(r"\bURL\b", CLONE.as_uri(), block[2])))
    return [
        it for it in found if it.language != "text" and language in (None, it.language) and it.code.startswith(start)
    ]


def the(items: Iterable[T]) -> T:
    (only,) = items
    return only


def run(
    *command: object, env: Mapping[str, object] | None = None, status: int | None = 0, **options: Any
) -> subprocess.CompletedProcess[str]:
    words = list(map(str, command))
    variables = os.environ | {name: str(value) for name, value in (env or {}).items()}
    ended = subprocess.run(words, env=variables, capture_output=True, text=True, timeout=1800, **options)
    assert status in (None, ended.returncode), f"{shlex.join(words)}: {ended.returncode}\n{ended.stdout}{ended.stderr}"
    return ended


def shell(script: str, **options: Any) -> subprocess.CompletedProcess[str]:
    return run("bash", "-euo", "pipefail", "-c", script, **options)


class Environment:
    """A new Python environment. It borrows pip, pytest and PyOpenCL, to save installing them again."""

    def __init__(self, folder: Path, python: str) -> None:
        run(python, "-m", "venv", "--without-pip", folder)
        self.folder = folder
        self.packages = the(folder.glob("lib/*/site-packages"))
        borrowed = [sysconfig.get_path("purelib"), the(PROGRAMS.glob("lib/*/site-packages"))]
        (self.packages / "borrowed.pth").write_text("".join(f"{path}\n" for path in borrowed))
        (folder / "bin/pip").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m pip --python "{folder}" "$@"\n')
        (folder / "bin/pip").chmod(0o755)

    def variables(self, path: str = NO_RUST["PATH"]) -> dict[str, str]:
        return {"PATH": f"{self.folder}/bin:{path}"}

    def run(self, *command: object, env: Mapping[str, object] | None = None, **options: Any) -> Any:
        """Runs a command as if the environment were active, with no Rust on the path."""
        return run(*command, env={**self.variables(), **(env or {})}, **{"cwd": self.folder, **options})
