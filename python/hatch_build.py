"""Builds the C library and, on Linux, the command and the library for LD_PRELOAD with cargo, and puts them in the wheel."""

import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.config import BuilderConfig
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The wheel's platform for each of cargo's targets. CARGO_BUILD_TARGET asks for another machine's wheel.
PLATFORMS = {
    "x86_64-unknown-linux-gnu": "linux_x86_64",
    "aarch64-unknown-linux-gnu": "linux_aarch64",
    "x86_64-pc-windows-msvc": "win_amd64",
}


def platform() -> str:
    target = os.environ.get("CARGO_BUILD_TARGET")
    found = PLATFORMS.get(target, target) if target else sysconfig.get_platform().replace("-", "_")
    if found not in PLATFORMS.values():
        raise SystemExit(f"lastcall's Python package needs one of {', '.join(PLATFORMS.values())}, not {found}.")
    return found


class CargoHook(BuildHookInterface[BuilderConfig]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # Nothing links to Python, so one wheel serves every version.
        build_data.update(pure_python=False, tag=f"py3-none-{platform()}")
        if not shutil.which("cargo"):
            raise SystemExit("Building lastcall from source needs Rust. Install it with rustup, or install a wheel.")
        if platform().startswith("linux"):
            built = self.build("lastcall-capi", "lastcall-check", "lastcall-preload")
            library, name = built["liblastcall_capi.so"], "liblastcall.so.0"
            # No Python stands between a shell and the command, since it would change what the program inherits.
            build_data["shared_scripts"][built["lastcall"]] = "lastcall"
            # `lastcall env` looks for it in ../lib.
            build_data["shared_data"][built["liblastcall_preload.so"]] = "lib/liblastcall_preload.so"
        else:
            name = "lastcall_capi.dll"
            library = self.build("lastcall-capi")[name]
        if version == "editable":
            shutil.copy(library, Path(self.root, "python/lastcall", name))
        else:
            build_data["force_include"][library] = f"lastcall/{name}"

    def build(self, *packages: str) -> dict[str, str]:
        """Returns the path of each file that cargo made, by its name."""
        command = ["cargo", "build", "--release", "--locked", "--message-format=json-render-diagnostics"]
        command += [f"--package={package}" for package in packages]
        messages = subprocess.run(command, cwd=self.root, stdout=subprocess.PIPE, check=True).stdout.splitlines()
        return {Path(path).name: path for message in messages for path in json.loads(message).get("filenames", [])}
