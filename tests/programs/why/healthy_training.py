"""Two ranks of DistributedDataParallel on gloo, fed by DataLoader workers that read slowly. It runs until killed."""
import itertools
import multiprocessing
import os
import tempfile
import time

import torch
import torch.distributed as dist

WORLD = 2


class Samples:
    def __len__(self):
        return 64

    def __getitem__(self, index):
        time.sleep(0.01)
        return torch.randn(256)


def train(rank, store):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=WORLD)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = torch.utils.data.DataLoader(Samples(), batch_size=8, num_workers=1)
    for epoch in itertools.count():
        for batch in loader:
            optimiser.zero_grad()
            model(batch).square().mean().backward()
            optimiser.step()
        if rank == 0:
            print("epoch", epoch, flush=True)
        dist.barrier()


os.environ["GLOO_SOCKET_IFNAME"] = "lo"
store = tempfile.mktemp(dir=".")
for rank in range(WORLD):
    multiprocessing.get_context("fork").Process(target=train, args=(rank, store)).start()
