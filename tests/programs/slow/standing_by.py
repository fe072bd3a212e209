"""The first thread only sleeps, for as long as a worker computes.

bottleneck: none
says: simulate
"""
import threading
import time

from _case import burn, steps


def simulate():
    for _ in steps():
        burn(0.02)


threading.Thread(target=simulate, daemon=True).start()
while True:
    time.sleep(0.3)
