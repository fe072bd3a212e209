"""In every step another of three ranks spends 80 ms more.

bottleneck: straggler
says: changes from step to step
says: augment
needs: torch
"""
import random

from _case import CURED, burn, rank_of, steps

rank = rank_of(3)
torch = __import__("torch")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))


def augment(batch, step):
    burn(0.083 if rank == random.Random(step).randrange(3) and not CURED else 0.003)
    return batch


for step in steps(rank == 0):
    model(augment(torch.randn(32, 64), step)).sum().backward()
