"""The first thread does next to nothing, since another keeps the GIL through long native calls.

bottleneck: gil
says: holder.*dump_state
"""
import json
import threading
import time

from _case import CURED, steps

state = [{"loss": n} for n in range(100000)]


def dump_state():
    while not CURED:
        json.dumps(state)


def receive():
    time.sleep(0.001)


def reply():
    time.sleep(0.001)


threading.Thread(target=dump_state, daemon=True).start()
for step in steps():
    receive()
    reply()
