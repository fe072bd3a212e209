"""A refresher keeps the cache's lock over a slow call, and spends the rest of its time elsewhere.

bottleneck: lock
says: cache_lock
says: holder.*sleeps in.*reload_table
"""
import threading
import time

from _case import CURED, burn, steps

cache_lock = threading.Lock()


def reload_table():
    time.sleep(0.06)


def refresh():
    while True:
        with threading.Lock() if CURED else cache_lock:
            reload_table()
        time.sleep(0.015)


threading.Thread(target=refresh, daemon=True).start()
for step in steps():
    with cache_lock:
        pass
    burn(0.002)
