"""What the slow programs share. With CURED set each runs without its fault, and with PACE it prints its speed."""
import itertools
import os
import subprocess
import sys
import time

CURED = "CURED" in os.environ


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(200))


def steps(reports=True, culprit=""):
    """Counts for ever. After a few steps it prints READY, and then the time of each step if that is wanted."""
    for step in itertools.count():
        if step == 3 and reports:
            print("READY", culprit, flush=True)
        elif step > 3 and reports and "PACE" in os.environ:
            print(time.monotonic(), flush=True)
        yield step


def outside(serve):
    """Runs a function in a process that is no descendant of this one."""
    if os.fork() == 0:
        if os.fork() == 0:
            serve()
        os._exit(0)
    os.wait()


def rank_of(size):
    """Starts the ranks, and returns in each of them with its number, once it has joined a gloo group."""
    if "RANK" not in os.environ:
        ranks = [subprocess.Popen([sys.executable, *sys.argv], env=os.environ | {"RANK": str(n)}) for n in range(size)]
        sys.exit(ranks[0].wait())
    import torch

    rank = int(os.environ["RANK"])
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=size)
    return rank
