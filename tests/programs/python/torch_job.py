"""One rank of a gloo job whose rank is in no environment variable. Rank 1 starves; rank 0 waits for it."""

import os
import sys

import torch
import torch.distributed as dist


class Shards:
    def __len__(self):
        return 8

    def __getitem__(self, index):
        if index == 3 and rank == 1:
            print(os.getpid(), flush=True)
            os.read(os.pipe()[0], 1)
        return float(index)


def train():
    for step, batch in enumerate(torch.utils.data.DataLoader(Shards(), num_workers=2)):
        if step == 3:
            print("waiting", flush=True)
        dist.all_reduce(batch)


rank = int(sys.argv[1])
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", init_method=f"file://{sys.argv[2]}", rank=rank, world_size=2)
if rank == 1:
    sys.excepthook = sys.__excepthook__
train()
