"""Blocks inside a second interpreter."""

from concurrent import interpreters

INSIDE = """
import os
def inner():
    print(0, flush=True)
    os.read(0, 1)
inner()
"""


def outer():
    interpreters.create().exec(INSIDE)


outer()
