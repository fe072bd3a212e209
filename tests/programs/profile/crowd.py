"""One thread computes, beside 2,000 that each wake about every ten seconds."""
import random
import threading
import time


def stand_by():
    while True:
        time.sleep(random.uniform(0, 20))


for _ in range(2000):
    threading.Thread(target=stand_by, daemon=True).start()
print("READY", flush=True)
while True:
    sorted(range(100000), key=lambda n: -n)
