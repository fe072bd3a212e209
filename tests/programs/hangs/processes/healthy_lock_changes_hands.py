"""Many processes take turns at one lock.

verdict: progressing unknown
"""
import itertools
import multiprocessing
import time

context = multiprocessing.get_context("fork")
lock = context.Lock()


def work():
    for step in itertools.count():
        with lock:
            time.sleep(0.15 + step * 0)
        time.sleep(0.01)


for _ in range(12):
    context.Process(target=work).start()
print("READY", flush=True)
