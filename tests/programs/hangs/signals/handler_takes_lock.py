"""A handler takes the lock that the code it interrupted holds.

verdict: deadlock
says: SIGUSR1
says: dump_state.*interrupted update
"""
import os
import signal
import threading
import time

state_lock = threading.Lock()


def dump_state(*_):
    print("READY", flush=True)
    with state_lock:
        pass


def update():
    with state_lock:
        os.kill(os.getpid(), signal.SIGUSR1)
        time.sleep(1)


signal.signal(signal.SIGUSR1, dump_state)
update()
