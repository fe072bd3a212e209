"""The first thread needs the GIL back after every short wait, and another keeps it for 5 ms each time.

bottleneck: gil
says: holder.*aggregate_metrics
"""
import threading
import time

from _case import CURED, burn, steps


def aggregate_metrics():
    while not CURED:
        sum(n * n for n in range(10000))


threading.Thread(target=aggregate_metrics, daemon=True).start()
for step in steps():
    burn(0.001)
    time.sleep(0.0002)
