"""The graph at the end of an interpreter, each way that it can end."""

import multiprocessing
import sys
import textwrap

import pytest

from lastcall.testing import Ending

START = """
import atexit, os, sys, threading, time
import lastcall

def say(text):
    os.write(1, f"{text}\\n".encode())

def start(name=""):
    runtime = lastcall.Runtime(deadline=60)
    parent = runtime.manage(name + "parent", release=say)
    return runtime.manage(name + "child", release=say, parents=[parent])
"""
IN_ORDER = "child\nparent\n"


@pytest.fixture
def script(exit_test, tmp_path):
    def run(text, output, **options):
        def check(run):
            assert run.stdout == output
            assert run.stderr == "" or "allow" in options

        (tmp_path / "script.py").write_text(START + textwrap.dedent(text))
        settings = {"runs": 2, "allow": [Ending.LEAKED], "check": check, **options}
        return exit_test([sys.executable, tmp_path / "script.py"], **settings)

    return run


def test_globals_are_released_in_order_and_the_status_stays(script):
    summary = script("child = start(); sys.exit(3)", IN_ORDER, status=3)
    assert summary.counts == {Ending.LEAKED: 2}


def test_uncaught_exception_still_releases(script):
    script("child = start(); 1 / 0", IN_ORDER, status=1, allow=[Ending.RAISED, Ending.LEAKED])


def test_busy_daemon_threads_stop_without_a_word(script):
    text = """
        child = start()
        busy = threading.Semaphore(0)
        def work():
            while True:
                with child.enter():
                    time.sleep(0.002)
                busy.release()
        for _ in range(4):
            threading.Thread(target=work, daemon=True).start()
        for _ in range(20):
            busy.acquire()
    """
    script(text, IN_ORDER, runs=5)


def test_pass_that_the_main_thread_never_left_abandons_its_object_at_once(script):
    text = """
        def batches(child):
            with child.enter():
                yield
        suspended = batches(start())
        next(suspended)
    """
    summary = script(text, "", time_limit=30, allow=[Ending.ABANDONED, Ending.LEAKED])
    assert summary.counts == {Ending.ABANDONED: 2}


def test_release_that_overruns_does_not_abort_the_process(script):
    text = """
        def never_returns(_):
            while True:
                time.sleep(0.001)
        class SlowToEnd:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)
        sys.slow = SlowToEnd()
        stuck = lastcall.Runtime(deadline=0.2).manage(0, release=never_returns)
    """
    summary = script(text, "", allow=[Ending.ABANDONED, Ending.LEAKED])
    assert summary.counts == {Ending.ABANDONED: 2}


def test_later_hooks_can_use_objects_and_earlier_ones_are_refused(script):
    text = """
        def use():
            try:
                with child.enter():
                    say("used")
            except lastcall.ShutDown:
                say("refused")
        atexit.register(use)
        child = start()
        atexit.register(use)
    """
    script(text, f"used\n{IN_ORDER}refused\n")


def test_runtime_that_is_first_made_in_a_hook_is_torn_down(script):
    script("kept = []; atexit.register(lambda: kept.append(start()))", IN_ORDER)


@pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")
def test_forked_child_releases_only_its_own(script):
    text = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        child = start()
        if os.fork() == 0:
            try:
                with child.enter():
                    pass
            except lastcall.Forked:
                own = start("forked ")
        else:
            assert os.wait()[1] == 0
    """
    script(text, f"forked child\nforked parent\n{IN_ORDER}")


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_multiprocessing_worker_is_protected_and_torn_down(script, method):
    text = f"""
        import multiprocessing, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        assert sys.platform == "win32" or lastcall.protect()
        def work():
            global kept
            assert sys.platform == "win32" or lastcall.protect()
            kept = start("worker's ")
        if __name__ == "__main__":
            child = start()
            worker = multiprocessing.get_context("{method}").Process(target=work)
            worker.start()
            worker.join()
            assert worker.exitcode == 0
    """
    script(text, f"worker's child\nworker's parent\n{IN_ORDER}", runs=1)
