"""Runs the stage as a Python extension, with the plan's daemon threads."""

import ctypes
import sys
import threading
import time

stage = ctypes.CDLL("./libstage.so")
words = [word.encode() for word in sys.argv[1:]]
status = stage.act(len(words), (ctypes.c_char_p * len(words))(*words))
# This call keeps the interpreter's lock. A callback that began after Python's end would crash Python itself.
report_progress = ctypes.PyDLL("./libstage.so").report_progress
progress = ctypes.CFUNCTYPE(None)(lambda: time.sleep(0.001))


def work(index: int, has_worked: threading.Event) -> None:
    while True:
        stage.work_once(index)
        report_progress(progress)
        has_worked.set()
        time.sleep(0.001)


for index, plan in enumerate(word for word in words if word.startswith(b"worker=")):
    if b"daemon" in plan:
        has_worked = threading.Event()
        threading.Thread(target=work, args=(index, has_worked), daemon=True).start()
        has_worked.wait()
sys.exit(status)
