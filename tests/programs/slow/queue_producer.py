"""The loop waits for a queue whose producer sleeps. A heartbeat sleeps too, and supplies nothing.

bottleneck: input
says: for shards
says: producer.*sleeps in.*download_shard
"""
import queue
import threading
import time

from _case import CURED, burn, steps

shards = queue.Queue(2)


def download_shard():
    time.sleep(0.001 if CURED else 0.05)


def prefetch():
    while True:
        shards.put(download_shard())


def heartbeat():
    while True:
        time.sleep(0.13)


for target in heartbeat, prefetch:
    threading.Thread(target=target, daemon=True).start()
for step in steps():
    shards.get()
    burn(0.004)
