"""Each step reads a mapped file whose pages have left memory.

bottleneck: paging
says: major faults
says: look_up
needs: disk
"""
import mmap
import os

from _case import CURED, burn, steps

with open("table", "w+b") as file:
    file.write(os.urandom(4 << 20))
    file.flush()
    os.fsync(file)
    table = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    table.madvise(mmap.MADV_RANDOM)

    def look_up():
        return sum(table[at] for at in range(0, len(table), 4096))

    for step in steps():
        if not CURED:
            table.madvise(mmap.MADV_DONTNEED)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        look_up()
        burn(0.005)
