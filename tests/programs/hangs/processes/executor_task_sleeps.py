"""One of an executor's tasks never ends. The parent and the other workers are innocent.

verdict: stuck
says: fetch_tile
"""
import concurrent.futures
import multiprocessing
import os
import time


def fetch_tile(number):
    if number == 4:
        print("READY", os.getpid(), flush=True)
        time.sleep(3600)


if __name__ == "__main__":
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for future in concurrent.futures.as_completed([pool.submit(fetch_tile, n) for n in range(8)]):
            future.result()
