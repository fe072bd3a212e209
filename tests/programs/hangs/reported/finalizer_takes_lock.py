"""The collector runs a finalizer that takes the lock which its thread holds. After kirodotdev/KiroCrew#11245.

verdict: deadlock
says: release_lease
says: itself
"""
import threading
import weakref

leases_lock = threading.Lock()


class Ledger:
    def __init__(self):
        self.cycle = self
        weakref.finalize(self, release_lease)


def release_lease():
    with leases_lock:
        pass


def acquire_lease():
    with leases_lock:
        return [[] for _ in range(100000)]


print("READY", flush=True)
Ledger()
acquire_lease()
