"""Two processes take turns at a lock file, by retrying.

verdict: progressing unknown
"""
import fcntl
import os
import time

if os.fork():
    print("READY", flush=True)
while True:
    with open("turn.lock", "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.2)
        except BlockingIOError:
            pass
    time.sleep(0.02)
