"""The fixture `exit_test` and the option `--lastcall`. pytest loads this wherever the package is installed."""

from __future__ import annotations

from collections.abc import Callable

import pytest

from . import _pytest_check, testing


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("lastcall")
    group.addoption(
        "--lastcall", action="store_true", help="run under `lastcall check`, and fail each test that has a finding"
    )
    group.addoption(
        "--lastcall-options", default="", metavar="OPTIONS", help="the options of `lastcall check`, as one argument"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    if config.getoption("lastcall") and not _pytest_check.is_under_check():
        return _pytest_check.start_under_check(config)
    return None


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{_pytest_check.MARKER}: `--lastcall` does not report what this test does")
    if config.getoption("lastcall") and _pytest_check.is_under_check():
        config.pluginmanager.register(_pytest_check.Checker(config))


@pytest.fixture(scope="session")
def exit_test() -> Callable[..., testing.Summary]:
    """Runs a function or a command in many child processes, and fails if one ends badly.

    It is `lastcall.testing.exit_test`, which describes the options.
    """
    return testing.exit_test
