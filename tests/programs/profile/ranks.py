"""Three ranks that meet at a barrier. Each learns its rank after it has started, and rank 1 waits for its data."""
import multiprocessing
import os
import time


def fetch(rank):
    time.sleep(0.15 if rank == 1 else 0.001)


def train(rank, barrier):
    os.environ["RANK"] = str(rank)
    for _ in range(12):
        fetch(rank)
        sum(range(100000))
        barrier.wait()


context = multiprocessing.get_context("fork")
barrier = context.Barrier(3)
ranks = [context.Process(target=train, args=(rank, barrier)) for rank in range(3)]
for rank in ranks:
    rank.start()
for rank in ranks:
    rank.join()
