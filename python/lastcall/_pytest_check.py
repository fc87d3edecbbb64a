"""`pytest --lastcall`: runs the session under `lastcall check`, and fails each test that has a finding."""

from __future__ import annotations

import gc
import os
import shlex
import subprocess
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any, NoReturn

import pytest
from _pytest import runner

from .__main__ import MISSING, find_command

MARKER = "no_lastcall"
# The status of `lastcall check` when it has findings.
FINDINGS = 1


def is_under_check() -> bool:
    return os.environ.get("LASTCALL_PROBE", "").startswith("check:")


def check_command(config: pytest.Config) -> list[str]:
    command = find_command()
    if command is None:
        raise pytest.UsageError(MISSING)
    try:
        return [str(command), "check", *shlex.split(config.getoption("lastcall_options"))]
    except ValueError as error:
        raise pytest.UsageError(f"--lastcall-options: {error}") from None


def ask(config: pytest.Config, *errand: str) -> subprocess.CompletedProcess[str]:
    """Has the command do one of the things that it does for this plugin, in place of a run."""
    return subprocess.run(
        [*check_command(config), *errand, "--", "pytest"],
        cwd=config.invocation_params.dir,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
    )


def start_under_check(config: pytest.Config) -> int:
    """Runs the session anew under the command, whose status is pytest's unless only the command found a fault."""
    validated = ask(config, "--validate")
    if validated.returncode != 0:
        raise pytest.UsageError(f"--lastcall-options: {validated.stderr}")
    capture = config.pluginmanager.getplugin("capturemanager")
    if capture is not None:
        capture.stop_global_capturing()
    sys.stdout.flush()
    sys.stderr.flush()
    check = [*check_command(config), "--keep-status", "--allow-no-gpu", "--", sys.executable]
    script = Path(sys.argv[0])
    is_pytests_own = script.name in ("pytest", "py.test") or script.parts[-2:] == ("pytest", "__main__.py")
    if is_pytests_own and tuple(sys.argv[1:]) == config.invocation_params.args:
        become([*check, *interpreter_arguments()], config.invocation_params.dir)
    # A program has called `pytest.main`, and goes on afterwards.
    flags: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    session = [*check, *flags, "-m", "pytest", *config.invocation_params.args]
    process = subprocess.Popen(session, cwd=config.invocation_params.dir)
    while True:
        try:
            return process.wait()
        except KeyboardInterrupt:
            # The session has had it too, and is writing its summary.
            continue


def interpreter_arguments() -> list[str]:
    """All that Python was started with, such as `-X dev` or `-m coverage run`. `sys.orig_argv` needs 3.10."""
    return [os.fsdecode(word) for word in Path("/proc/self/cmdline").read_bytes().split(b"\0")[1:-1]]


def become(command: list[str], folder: Path) -> NoReturn:
    """Nothing of this process is left to take a signal, or to write over the session's coverage data."""
    os.chdir(folder)
    os.execv(command[0], command)


class Checker:
    """The plugin of a session that is under `lastcall check`.

    A test is judged once its fixtures have let go of what it gave them, which is after its own report was made.
    """

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        # The report of the current test's call, until somebody logs it.
        self.unlogged_call: pytest.TestReport | None = None
        self.has_passed = False

    def errand(self, option: str, item: pytest.Item) -> str:
        # pytest writes a name in this way in the variable that the command reads.
        ended = ask(self.config, option, item.nodeid.replace("\x00", "(null)"))
        if ended.returncode not in (0, FINDINGS):
            reason = ended.stderr or f"lastcall ended with status {ended.returncode}"
            pytest.exit(reason, pytest.ExitCode.INTERNAL_ERROR)
        return ended.stdout

    def findings(self, item: pytest.Item) -> str:
        # pytest would hold the fixtures' values a moment longer.
        getattr(item, "funcargs", {}).clear()
        if not self.errand("--of-test", item):
            return ""
        gc.collect()
        return self.errand("--of-test", item)

    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> object:
        """Does what pytest's own would, but logs the reports last. Another plugin's, which may rerun, goes first."""
        arguments = {"item": item, "nextitem": nextitem}
        others = item.ihook.pytest_runtest_protocol.get_hookimpls()
        own_place = next(place for place, other in enumerate(others) if other.plugin is self)
        for other in reversed(others[:own_place]):
            if other.plugin is not runner:
                result = other.function(*(arguments[name] for name in other.argnames))
                if result is not None:
                    return result
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in runner.runtestprotocol(item, log=False, nextitem=nextitem):
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        report: pytest.TestReport = (yield).get_result()
        if report.when != "teardown":
            # A failed test's frames are kept, and with them its objects.
            self.has_passed = report.when == "call" and report.passed
            self.unlogged_call = report
        elif item.get_closest_marker(MARKER):
            self.errand("--exempt-test", item)
        elif self.has_passed and (findings := self.findings(item)):
            failing = self.unlogged_call or report
            failing.outcome = "failed"
            failing.longrepr = findings

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report is self.unlogged_call:
            self.unlogged_call = None
