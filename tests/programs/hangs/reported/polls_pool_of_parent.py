"""A forked child polls for the results of a thread pool that stayed in its parent. After rwth-i6/sisyphus#111.

verdict: stuck unknown
says: for_all_nodes
"""
import os
import time
from multiprocessing.pool import ThreadPool

pool = ThreadPool(2)


def for_all_nodes():
    result = pool.apply_async(abs, [1])
    while not result.ready():
        time.sleep(0.1)


if os.fork() == 0:
    print("READY", os.getpid(), flush=True)
    for_all_nodes()
os.wait()
