"""Each step writes a journal through to the disk many times.

bottleneck: disk
says: fsync of .*journal.log
says: commit
needs: disk
"""
import os

from _case import CURED, burn, steps

journal = os.open("journal.log", os.O_WRONLY | os.O_CREAT)


def commit(record):
    os.pwrite(journal, record, 0)
    if not CURED:
        os.fsync(journal)


for step in steps():
    burn(0.002)
    for _ in range(40):
        commit(bytes(4096))
