"""A task needs a GPU that the cluster does not have.

verdict: stuck
says: ray.get +run_training
says: not been scheduled
"""
from _ray import start

ray = start()


@ray.remote(num_gpus=1)
def train():
    pass


def run_training():
    print("READY", flush=True)
    ray.get(train.remote())


run_training()
