"""The loop waits for batches four fifths of the time; its only worker decodes.

bottleneck: input
says: DataLoader
says: decode_image
needs: torch
"""
import torch
from _case import CURED, burn, steps


def decode_image():
    burn(0.001 if CURED else 0.0125)
    return torch.zeros(8)


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        return decode_image()


for step, batch in zip(steps(), torch.utils.data.DataLoader(Images(), batch_size=8, num_workers=1)):
    burn(0.02)
