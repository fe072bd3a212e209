"""A forked child died with a progress bar's lock, and exit joins the monitor that wants it. After tqdm/tqdm#1751.

verdict: stuck
says: monitor
says: died
"""
import atexit
import multiprocessing
import os
import threading

write_lock = multiprocessing.get_context("fork").RLock()
if os.fork() == 0:
    write_lock.acquire()
    os._exit(0)
os.wait()


def monitor():
    print("READY", flush=True)
    write_lock.acquire()


thread = threading.Thread(target=monitor, daemon=True)
thread.start()
atexit.register(thread.join)
