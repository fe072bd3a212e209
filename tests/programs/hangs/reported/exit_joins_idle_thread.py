"""At exit, a hook joins a thread that waits for its next job. After rohanpm/more-executors#176.

verdict: stuck deadlock
says: job_loop
"""
import atexit
import threading

wake = threading.Event()


def job_loop():
    wake.wait(None)


thread = threading.Thread(target=job_loop, daemon=True)
thread.start()
atexit.register(thread.join)
print("READY", flush=True)
