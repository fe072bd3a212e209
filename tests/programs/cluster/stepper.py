"""Two threads deadlock. The main thread takes a step for each line of input, and `leave` sends it elsewhere."""

import sys
import threading

first, second = threading.RLock(), threading.RLock()
both_hold = threading.Barrier(3)


def take(held, wanted):
    with held:
        both_hold.wait()
        with wanted:
            pass


def checkpoint():
    print("left", flush=True)
    sys.stdin.readline()


def train():
    password = "hunter2"
    for step in range(1000):
        print(step, flush=True)
        if sys.stdin.readline().strip() == "leave":
            checkpoint()
    return password


threading.Thread(target=take, args=(first, second), name="forward", daemon=True).start()
threading.Thread(target=take, args=(second, first), name="backward", daemon=True).start()
both_hold.wait()
train()
