"""Four processes queue for one lock, which each holds over a slow call. The cure makes that call outside it.

bottleneck: lock
says: 4 processes wait
says: holder.*save_result
"""
import multiprocessing
import time

from _case import CURED, burn, steps


def save_result():
    time.sleep(0.02)


def work(lock, reports):
    for _ in steps(reports):
        burn(0.001)
        with lock:
            save_result()


context = multiprocessing.get_context("fork")
shared = context.Lock()
workers = [context.Process(target=work, args=(context.Lock() if CURED else shared, n == 0)) for n in range(4)]
for worker in workers:
    worker.start()
workers[0].join()
