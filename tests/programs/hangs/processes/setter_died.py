"""The child that was to set an Event has been killed.

verdict: stuck
says: Event.wait warmed_up
says: SIGKILL
"""
import multiprocessing
import os
import signal

context = multiprocessing.get_context("fork")
warmed_up = context.Event()
context.Process(target=lambda: os.kill(os.getpid(), signal.SIGKILL)).start()
print("READY", flush=True)
warmed_up.wait()
