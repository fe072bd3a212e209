"""Of two ranks, one has a DataLoader whose worker reads slowly.

bottleneck: straggler
says: rank 1 .*behind that.*sleeps in.*read_sample
needs: torch
"""
import time

from _case import CURED, burn, rank_of, steps

rank = rank_of(2)
torch = __import__("torch")


def read_sample():
    time.sleep(0.08 if rank == 1 and not CURED else 0.001)
    return torch.zeros(4)


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        return read_sample()


for step, batch in zip(steps(rank == 1), torch.utils.data.DataLoader(Samples(), batch_size=4, num_workers=1)):
    burn(0.005)
    torch.distributed.all_reduce(batch)
