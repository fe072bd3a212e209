"""The driver waits for a task that computes.

verdict: progressing
"""
import itertools

from _ray import start

ray = start()


@ray.remote
def count():
    return sum(n * n for n in itertools.count())


result = count.remote()
print("READY", flush=True)
ray.get(result)
