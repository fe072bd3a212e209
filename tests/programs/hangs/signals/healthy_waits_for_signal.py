"""A service's main thread joins a worker, which waits for the event that SIGTERM sets.

verdict: idle unknown
"""
import signal
import threading

stop = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stop.set())
worker = threading.Thread(target=lambda: stop.wait())
worker.start()
print("READY", flush=True)
worker.join()
