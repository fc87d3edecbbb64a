"""The graph, within one interpreter."""

import copy
import gc
import json
import threading
import time
import weakref

import pytest

import lastcall


@pytest.fixture
def runtime():
    with lastcall.Runtime(deadline=60) as runtime:
        yield runtime


def labels(nodes):
    return [node.label for node in nodes]


def test_drains_come_first_and_then_children_before_parents(runtime):
    journal = []
    context = runtime.manage("context", release=journal.append)
    queue = runtime.manage("queue", release=journal.append, drain=lambda _: journal.append("drain"), parents=[context])
    buffer = runtime.manage("buffer", release=journal.append, parents=iter([context, queue]), label="weights")
    del context
    report = runtime.shutdown()
    assert journal[0] == "drain" and journal[-3:] == ["buffer", "queue", "context"]
    assert report.is_clean and labels(report.released) == ["weights", "str", "str"]
    assert len(report.live_at_shutdown) == 2 and report.released[0].file == __file__
    assert '"weights"' in str(report) and json.loads(report.json)["schema"] == 1
    with pytest.raises(lastcall.ShutDown), buffer.enter():
        pass
    assert runtime.shutdown().is_clean and journal.count("buffer") == 1


def test_object_with_no_release_loses_its_reference_when_its_handle_is_collected(runtime):
    class Stream:
        pass

    stream, is_gone = Stream(), threading.Event()
    weakref.finalize(stream, is_gone.set)
    cycle = [runtime.manage(stream)]
    cycle.append(cycle)
    del stream
    assert not is_gone.is_set()
    del cycle
    gc.collect()
    assert is_gone.wait(60)


def test_drain_is_repeated_while_it_returns_false(runtime):
    answers = [0, False, False]
    released_with = []
    queue = runtime.manage(
        answers, drain=lambda it: it.pop() if it else None, release=lambda it: released_with.extend(it)
    )
    assert queue.release().is_clean
    assert answers == released_with == []


def test_shutdown_waits_for_a_pass(runtime):
    journal, entered = [], threading.Event()
    queue = runtime.manage("released", release=journal.append)

    def work():
        with queue.enter() as value:
            entered.set()
            time.sleep(0.2)
            with runtime.enter():
                journal.append(f"not {value}")

    threading.Thread(target=work).start()
    entered.wait()
    assert runtime.shutdown().is_clean
    assert journal == ["not released", "released"]


def test_exception_ends_the_pass(runtime):
    queue = runtime.manage(1)
    with pytest.raises(KeyError), queue.enter():
        raise KeyError
    assert runtime.shutdown().is_clean


def test_shutdown_under_a_pass_only_starts(runtime):
    with runtime.manage(1).enter():
        assert not runtime.shutdown().is_complete
    assert runtime.shutdown().is_clean


def test_subtree_goes_and_the_rest_stays(runtime):
    context = runtime.manage("context")
    queue = runtime.manage("queue", parents=[context], label="queue")
    buffer = runtime.manage("buffer", parents=[queue], label="buffer")
    assert labels(queue.release().released) == ["buffer", "queue"]
    with pytest.raises(lastcall.Released), buffer.enter():
        pass
    with context.enter() as value:
        assert value == "context"


def test_disowned_object_is_never_released(runtime):
    journal = []
    parent = runtime.manage("parent", release=journal.append)
    child = runtime.manage("child", release=journal.append, parents=[parent])
    with pytest.raises(lastcall.Error, match="children"):
        parent.disown()
    assert child.disown() == "child"
    with pytest.raises(lastcall.Released, match="disowned"):
        child.enter()
    runtime.shutdown()
    assert journal == ["parent"]


def test_exceptions_reach_the_log_and_the_report(runtime, caplog):
    kept = [runtime.manage(0, release=lambda it: 1 / it, label="a"), runtime.manage(0, drain=exit, label="b")]
    report = runtime.shutdown()
    assert not report.is_clean and kept
    assert [it.node.label for it in report.failed + report.abandoned] == ["a", "b"]
    assert "the release of a failed" in caplog.text and "ZeroDivisionError" in caplog.text


def test_stuck_drain_is_abandoned_with_its_parent():
    runtime, may_end = lastcall.Runtime(deadline=0.3), threading.Event()
    context = runtime.manage(0, label="context")
    queue = runtime.manage(may_end, drain=threading.Event.wait, parents=[context], label="queue")
    report = runtime.shutdown()
    may_end.set()
    assert sorted(it.node.label for it in report.abandoned) == ["context", "queue"] and queue


def test_with_block_logs_an_unclean_shutdown(caplog):
    with lastcall.Runtime(deadline=0.05) as runtime:
        busy = runtime.manage(0, drain=lambda _: False, label="busy queue")
    assert "unclean shutdown" in caplog.text and "busy queue" in caplog.text and busy


def test_label_stays_text(runtime):
    kept = runtime.manage(0, label='é "\n\0\udc80')
    assert labels(kept.release().released) == ['é "\n\\0\\udc80']


def test_bad_input_is_named_and_loses_nothing(runtime):
    journal = []
    parent = runtime.manage(0)
    with lastcall.Runtime() as other:
        for options, error, text in [
            ({"parents": parent}, TypeError, "parents=\\[parent\\]"),
            ({"parents": ["context"]}, TypeError, "not str"),
            ({"parents": [other.manage(0)]}, ValueError, "another runtime"),
            ({"drain": 3}, TypeError, "drain must be a function"),
        ]:
            with pytest.raises(error, match=text):
                runtime.manage(1, release=journal.append, **options)
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(parent)
    runtime.shutdown()
    with pytest.raises(lastcall.ShutDown):
        runtime.manage(1, release=journal.append)
    assert journal == []


@pytest.mark.parametrize("deadline", [0, -1, float("nan"), float("inf")])
def test_bad_deadline_is_refused(deadline):
    with pytest.raises(ValueError, match="deadline"):
        lastcall.Runtime(deadline=deadline)


def test_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("LASTCALL_DEADLINE", "soon")
    with pytest.raises(ValueError, match="LASTCALL_DEADLINE"):
        lastcall.Runtime()
