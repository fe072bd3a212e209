"""SIGTERM ends the program between acquire() and release(), and a hook then wants the lock. After xybu/onedrive-d-old#181.

verdict: stuck deadlock
says: flush_state
says: state_lock
"""
import atexit
import os
import signal
import sys
import threading
import time

state_lock = threading.Lock()


@atexit.register
def flush_state():
    print("READY", flush=True)
    state_lock.acquire()


signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
state_lock.acquire()
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(5)
state_lock.release()
