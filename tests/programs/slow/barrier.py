"""Of three processes that meet at a barrier, one spends 50 ms more in every step.

bottleneck: straggler
says: 2 of 3 workers
says: rebalance
"""
import multiprocessing
import os
import time

from _case import CURED, burn, steps


def rebalance():
    time.sleep(0 if CURED else 0.05)


def work(barrier, is_slow):
    for _ in steps(is_slow, os.getpid()):
        burn(0.002)
        time.sleep(0.008)
        if is_slow:
            rebalance()
        barrier.wait()


context = multiprocessing.get_context("fork")
barrier = context.Barrier(3)
workers = [context.Process(target=work, args=(barrier, n == 1)) for n in range(3)]
for worker in workers:
    worker.start()
workers[0].join()
