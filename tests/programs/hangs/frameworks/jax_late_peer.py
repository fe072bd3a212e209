"""One of two JAX processes is held up before it joins.

verdict: stuck
says: jax.distributed.initialize +join_cluster
says: download_dataset
"""
import os
import socket
import subprocess
import sys
import time


def download_dataset():
    print("READY", os.getpid(), flush=True)
    time.sleep(3600)


def join_cluster(address, number):
    import jax

    if number == 1:
        time.sleep(2)
        download_dataset()
    jax.distributed.initialize(address, num_processes=2, process_id=number, coordinator_bind_address=address)


if sys.argv[1:]:
    join_cluster(sys.argv[1], int(sys.argv[2]))
else:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    for child in [subprocess.Popen([sys.executable, __file__, address, str(n)]) for n in range(2)]:
        child.wait()
