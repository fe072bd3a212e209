"""Of three ranks, one spends 60 ms more in every step.

bottleneck: straggler
says: 2 of 3 ranks .* rank 1
says: longer each step.*augment
needs: torch
"""
import os

from _case import CURED, burn, rank_of, steps

rank = rank_of(3)
torch = __import__("torch")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))


def augment(batch, step):
    burn(0.065 if rank == 1 and not CURED else 0.003)
    return batch


for step in steps(rank == 1, os.getpid()):
    model(augment(torch.randn(32, 64), step)).sum().backward()
