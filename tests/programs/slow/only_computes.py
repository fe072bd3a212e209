"""One thread computes. A pool waits for work, and a thread that nobody waits for keeps sleeping.

bottleneck: none
"""
import concurrent.futures
import threading
import time

from _case import steps


def heartbeat():
    while True:
        time.sleep(0.5)


threading.Thread(target=heartbeat, daemon=True).start()
pool = concurrent.futures.ThreadPoolExecutor(4)
list(pool.map(time.sleep, [0.05] * 4))
for step in steps():
    sorted(range(100000), key=lambda n: -n)
