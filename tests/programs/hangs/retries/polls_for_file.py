"""It waits for a file that never comes, and counts its tries.

verdict: unknown
says: await_checkpoint
says: polls
"""
import os
import time


def await_checkpoint():
    tries = 0
    while not os.path.exists("checkpoint.pt"):
        tries += 1
        time.sleep(0.01)


print("READY", flush=True)
await_checkpoint()
