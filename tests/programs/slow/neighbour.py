"""The job shares its one processor with a process that is not its own.

bottleneck: cpu-queue
says: neighbours
"""
import os

from _case import CURED, burn, outside, steps

os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
outside(lambda: burn(0 if CURED else 10**6))
for step in steps():
    burn(0.01)
