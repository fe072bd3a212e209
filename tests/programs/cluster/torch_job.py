"""A gloo job for torchrun, in which rank 3 blocks on a pipe at its third step."""

import os

import torch
import torch.distributed as dist


def load_shard():
    print("HUNG", flush=True)
    os.read(os.pipe()[0], 1)


dist.init_process_group("gloo")
for step in range(5):
    if step == 2 and dist.get_rank() == 3:
        load_shard()
    dist.all_reduce(torch.ones(8))
