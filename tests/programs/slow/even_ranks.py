"""Three ranks do the same work.

bottleneck: none
needs: torch
"""
from _case import burn, rank_of, steps

rank = rank_of(3)
torch = __import__("torch")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))


def augment(batch, step):
    burn(0.02)
    return batch


for step in steps(rank == 0):
    model(augment(torch.randn(32, 64), step)).sum().backward()
