"""Two workers die with a semaphore's only permits.

verdict: stuck
says: Semaphore slots
says: died
"""
import multiprocessing
import os

context = multiprocessing.get_context("fork")
slots = context.Semaphore(2)


def render(crashes):
    with slots:
        if crashes:
            os._exit(3)


for _ in range(2):
    worker = context.Process(target=render, args=(True,))
    worker.start()
    worker.join()
print("READY", flush=True)
render(False)
