"""A worker raises an exception that the parent cannot unpickle, which ends the thread that collects results.

verdict: stuck
says: thread that collects results has died
"""
import multiprocessing


class ShardError(Exception):
    def __init__(self, shard, reason):
        super().__init__(f"{shard}: {reason}")


def load(shard):
    raise ShardError(shard, "missing")


print("READY", flush=True)
multiprocessing.get_context("fork").Pool(2).map(load, [1])
