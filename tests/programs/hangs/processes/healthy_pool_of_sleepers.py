"""The parent waits for a whole map, whose tasks only sleep.

verdict: progressing
"""
import multiprocessing
import time


def fetch(number):
    time.sleep(0.1)


with multiprocessing.get_context("fork").Pool(2) as pool:
    print("READY", flush=True)
    pool.map(fetch, range(100000), chunksize=1)
