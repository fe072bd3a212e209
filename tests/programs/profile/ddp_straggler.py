"""One rank of a data-parallel job over Gloo on loopback. Rank 2 has slow input."""
import os
import sys

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
torch.set_num_threads(1)
dist.init_process_group("gloo", init_method=f"file://{sys.argv[1]}", rank=rank, world_size=3)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))


def decode(size):
    return sum(index * index for index in range(size))


for step in range(10**9):
    decode(600_000 if rank == 2 else 20_000)
    model(torch.ones(32, 256)).sum().backward()
    if step == 2:
        print("ready", flush=True)
