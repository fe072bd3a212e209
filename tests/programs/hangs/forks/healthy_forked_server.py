"""A parent with a thread forks a server, whose main thread waits for its own listener thread.

verdict: idle
"""
import os
import queue
import socket
import threading
import time

threading.Thread(target=time.sleep, args=(3600,), daemon=True).start()
if os.fork() == 0:
    clients, listener = queue.Queue(), socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=lambda: clients.put(listener.accept())).start()
    print("READY", flush=True)
    clients.get()
os.wait()
