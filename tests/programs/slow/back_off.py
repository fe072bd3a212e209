r"""A client backs off for 40 ms in each step, beside a heartbeat that sleeps too.

bottleneck: sleep
says: back_off \(
"""
import threading
import time

from _case import CURED, burn, steps


def heartbeat():
    while True:
        time.sleep(0.2)


def back_off():
    time.sleep(0 if CURED else 0.04)


threading.Thread(target=heartbeat, daemon=True).start()
for step in steps():
    burn(0.01)
    back_off()
