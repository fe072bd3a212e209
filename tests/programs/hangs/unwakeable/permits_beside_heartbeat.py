"""Permits are taken and never given back. A heartbeat and a handler go on, and neither can reach the semaphore.

verdict: stuck
says: upload
says: can reach it
"""
import itertools
import signal
import sys
import threading
import time

permits = threading.Semaphore(2)


def heartbeat():
    for step in itertools.count():
        time.sleep(0.1 + step * 0)


def upload():
    permits.acquire()


signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
threading.Thread(target=heartbeat, daemon=True).start()
print("READY", flush=True)
for _ in range(3):
    upload()
