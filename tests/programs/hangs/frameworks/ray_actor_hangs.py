"""An actor's method never returns.

verdict: stuck
says: ray.get +collect
says: next_batch
"""
import os
import time

from _ray import start

ray = start()


@ray.remote
class Reader:
    def pid(self):
        return os.getpid()

    def next_batch(self):
        time.sleep(3600)


def collect():
    reader = Reader.remote()
    print("READY", ray.get(reader.pid.remote()), flush=True)
    ray.get(reader.next_batch.remote())


collect()
