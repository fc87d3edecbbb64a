"""`pytest --lastcall`: runs the session under `lastcall check`, and fails each test that has a finding."""

from __future__ import annotations

import gc
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

from .__main__ import MISSING, find_command

# The statuses of `lastcall check`.
FINDINGS = 1
BAD_USAGE = 2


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


def run_again_under_check(config: pytest.Config) -> int:
    capture = config.pluginmanager.getplugin("capturemanager")
    if capture is not None:
        capture.stop_global_capturing()
    # `python -m pytest` puts the current folder on the path, and the script `pytest` does not.
    script = [sys.argv[0]] if Path(sys.argv[0]).name in ("pytest", "py.test") else ["-m", "pytest"]
    with tempfile.NamedTemporaryFile("r") as own_status:
        program = [sys.executable, *script, *config.invocation_params.args]
        environment = {**os.environ, "LASTCALL_PYTEST_STATUS": own_status.name}
        check = subprocess.Popen(
            [*check_command(config), "--", *program], cwd=config.invocation_params.dir, env=environment
        )
        while check.returncode is None:
            try:
                check.wait()
            except KeyboardInterrupt:
                # The session has had it too, and is writing its summary.
                continue
        session_status = int(own_status.read() or -1)
    if session_status > 0:
        return session_status
    if check.returncode == BAD_USAGE:
        return pytest.ExitCode.USAGE_ERROR
    # Tests that call no driver have nothing wrong with them.
    return pytest.ExitCode.OK if session_status == 0 and check.returncode in (0, 3) else pytest.ExitCode.TESTS_FAILED


class Checker:
    """The plugin of a session that is under `lastcall check`."""

    def __init__(self, config: pytest.Config) -> None:
        self.command = check_command(config)
        self.folder = config.invocation_params.dir
        self.status_file = os.environ.pop("LASTCALL_PYTEST_STATUS", None)

    def findings(self, item: pytest.Item) -> str:
        # pytest writes a name in this way in the variable that the command reads.
        test = item.nodeid.replace("\x00", "(null)")
        command = [*self.command, "--of-test", test, "--", "pytest"]
        ended = subprocess.run(
            command, cwd=self.folder, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8"
        )
        if ended.returncode not in (0, FINDINGS):
            pytest.exit(
                ended.stderr or f"lastcall ended with status {ended.returncode}", pytest.ExitCode.INTERNAL_ERROR
            )
        return ended.stdout

    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        """The reports wait until the test's fixtures have let go of what it gave them."""
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
        for report in reports:
            # A failed test's frames are kept, and with them its objects.
            if report.when == "call" and report.passed and self.findings(item):
                gc.collect()
                if findings := self.findings(item):
                    report.outcome = "failed"
                    report.longrepr = findings
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.status_file is not None:
            Path(self.status_file).write_text(str(int(session.exitstatus)))
