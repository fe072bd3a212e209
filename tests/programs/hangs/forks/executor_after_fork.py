"""A forked worker submits to its parent's executor, whose threads it does not have.

verdict: stuck
says: resize
says: was forked
says: spawn
"""
import concurrent.futures
import multiprocessing
import os
import time

threads = concurrent.futures.ThreadPoolExecutor(1)
threads.submit(abs, 1).result()
time.sleep(0.1)


def resize(number):
    print("READY", os.getpid(), flush=True)
    return threads.submit(abs, number).result()


with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map(resize, [1])
