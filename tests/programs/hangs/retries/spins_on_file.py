"""It asks for a file without a pause.

verdict: unknown
says: await_checkpoint
"""
import os


def await_checkpoint():
    while not os.path.exists("checkpoint.pt"):
        pass


print("READY", flush=True)
await_checkpoint()
