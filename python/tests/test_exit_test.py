"""Exit tests, used as a dependent would."""

import os
import select
import signal
import subprocess
import sys
import threading

import pytest

import lastcall
from lastcall.testing import Ending

KEPT = []


def ends(how):
    if how == "killed by a signal":
        os.kill(os.getpid(), signal.SIGKILL)
    elif how == "raised":
        threading.Thread(target=lambda: 1 / 0).start()
    elif how == "wrong status":
        sys.exit(4)
    elif how == "abandoned":
        KEPT.append(lastcall.Runtime(deadline=0.05).manage(0, drain=lambda _: False))
    elif how == "leaked":
        KEPT.append(lastcall.Runtime().manage(0))
    else:
        lastcall.Runtime().manage(0)


def test_clean_function_passes(exit_test):
    assert str(exit_test(ends, args=["clean"], runs=2)) == "exit test, 2 run(s): 2 clean"


@pytest.mark.parametrize("how", ["killed by a signal", "raised", "wrong status", "abandoned", "leaked"])
def test_each_bad_ending_fails_by_its_name(exit_test, how):
    with pytest.raises(AssertionError, match=f"first bad run: {how}, seed 5"):
        exit_test(ends, args=[how], runs=1, seed=5)


def test_failure_shows_the_counts_the_output_and_the_seed(exit_test, monkeypatch):
    flaky = ["sh", "-c", "echo oops >&2; exit $((LASTCALL_TEST_SEED % 2))"]
    with pytest.raises(AssertionError, match="(?s)2 clean, 2 wrong status.*stderr\noops.*LASTCALL_TEST_SEED=1"):
        exit_test(flaky, runs=4)
    monkeypatch.setenv("LASTCALL_TEST_SEED", " 3 ")
    assert exit_test(flaky, allow=[Ending.WRONG_STATUS]).counts == {Ending.WRONG_STATUS: 1}


def test_check_sees_the_variables_and_can_fail_a_run(exit_test):
    command = ["sh", "-c", 'echo "$NAME" $(ls "$CACHE"); touch "$CACHE/kernel"']
    exit_test(command, runs=2, env={"NAME": "é"}, empty_dirs=["CACHE"], check=lambda run: run.stdout == "é\n")
    with pytest.raises(AssertionError, match="failed its check"):
        exit_test(["true"], runs=1, check=lambda run: run.stdout == "é\n")


def test_hung_run_is_stopped(exit_test):
    with pytest.raises(AssertionError, match="1 hung"):
        exit_test(["sleep", "100"], runs=1, time_limit=0.1)


def test_no_descendant_outlives_a_test_that_is_killed(tmp_path):
    os.mkfifo(tmp_path / "alive")
    child = ["sh", "-c", "sleep 100 >alive & wait"]
    test = subprocess.Popen([sys.executable, "-c", f"import lastcall.testing as t; t.exit_test({child})"], cwd=tmp_path)
    with open(tmp_path / "alive") as alive:
        test.kill()
        test.wait()
        assert select.select([alive], [], [], 30)[0]


def test_bad_input_is_named(exit_test):
    for program, options, error, text in [
        (lambda: None, {}, TypeError, "top level"),
        ("script.py", {}, TypeError, "sys.executable"),
        (["true"], {"runs": 0}, ValueError, "runs is 0"),
        (["true"], {"allow": ["leaked"]}, TypeError, "Ending.LEAKED"),
        (["true"], {"empty_dirs": "CACHE"}, TypeError, "is a list"),
        (["./missing"], {}, FileNotFoundError, "missing"),
    ]:
        with pytest.raises(error, match=text):
            exit_test(program, **options)
