"""Each step calls the cycle collector, with a million objects alive.

bottleneck: gc
says: clean_up
"""
import gc

from _case import CURED, burn, steps

annotations = [[n] for n in range(10**6)]


def clean_up():
    gc.collect(0 if CURED else 2)


for step in steps():
    burn(0.01)
    clean_up()
