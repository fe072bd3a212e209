"""The first thread waits for a pool of processes, whose time is the job's.

bottleneck: none
says: simulate
"""
import multiprocessing

from _case import burn, steps


def simulate(seed):
    burn(0.02)


pool = multiprocessing.get_context("fork").Pool(1)
for step in steps():
    pool.map(simulate, range(8))
