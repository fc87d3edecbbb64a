"""A child on Linux, in a process group that is killed when the test is done with it, or is itself killed."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

# The watcher kills the child's process group when its input closes.
# The child names its group itself, before it becomes the program, so that no moment is unwatched.
WATCHER = 'read -r group && { read -r _; kill -s KILL -- "-$group" 2>/dev/null; }'
LAUNCHER = 'echo $$ >&0; exec "$@" </dev/null'


@contextmanager
def started(command: Sequence[str], *, env: Mapping[str, str], **streams: Any) -> Iterator[subprocess.Popen[bytes]]:
    options: dict[str, Any] = {"env": env, "start_new_session": True}
    with subprocess.Popen(["/bin/sh", "-c", WATCHER], stdin=subprocess.PIPE, **options) as watcher:
        yield subprocess.Popen(["/bin/sh", "-c", LAUNCHER, "sh", *command], stdin=watcher.stdin, **options, **streams)
