"""The Python package's passes and nodes beside an uncontended lock: `python benches/graph.py`."""

import statistics
import threading
import timeit

import lastcall

CALLS = 2000
ROUNDS = 31


def main() -> None:
    mutex = threading.Lock()
    with lastcall.Runtime() as runtime:
        parent = runtime.manage(object())

        def lock() -> None:
            with mutex:
                pass

        def enter() -> None:
            with parent.enter():
                pass

        def node() -> None:
            runtime.manage(object(), parents=[parent])

        rows = {"an uncontended lock": lock, "take and return a pass": enter, "manage and drop an object": node}
        for title, operation in rows.items():
            seconds = statistics.median(timeit.repeat(operation, number=CALLS, repeat=ROUNDS))
            print(f"{title:<28}{seconds / CALLS * 1e9:>10.1f} ns")


if __name__ == "__main__":
    main()
