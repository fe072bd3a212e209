"""The loop writes its results to a child that reads them slowly.

bottleneck: input
says: room in
says: reader.*upload
"""
import os
import time

from _case import CURED, burn, steps


def upload():
    time.sleep(0 if CURED else 0.04)


readable, writable = os.pipe()
if (reader := os.fork()) == 0:
    while os.read(readable, 1 << 16):
        upload()
for step in steps(culprit=reader):
    burn(0.003)
    os.write(writable, bytes(1 << 16))
