"""The thread that was to set an event has raised.

verdict: stuck
says: Event.wait loaded
"""
import threading

loaded = threading.Event()
threading.Thread(target=lambda: (1 / 0, loaded.set())).start()
print("READY", flush=True)
loaded.wait()
