"""One of two JAX processes is held up before a barrier.

verdict: stuck
says: sync_global_devices +train
says: save_checkpoint
"""
import os
import socket
import subprocess
import sys
import time


def save_checkpoint():
    print("READY", os.getpid(), flush=True)
    time.sleep(3600)


def train(address, number):
    import jax
    from jax.experimental import multihost_utils

    jax.distributed.initialize(address, num_processes=2, process_id=number, coordinator_bind_address=address)
    for step in range(3):
        if (number, step) == (0, 2):
            save_checkpoint()
        multihost_utils.sync_global_devices("step")


if sys.argv[1:]:
    train(sys.argv[1], int(sys.argv[2]))
else:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    for child in [subprocess.Popen([sys.executable, __file__, address, str(n)]) for n in range(2)]:
        child.wait()
