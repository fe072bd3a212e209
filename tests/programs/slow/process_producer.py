"""The loop waits for a queue between processes, whose producer computes.

bottleneck: input
says: computes in.*tokenize
"""
import multiprocessing

from _case import CURED, burn, steps


def tokenize():
    burn(0.002 if CURED else 0.04)


def produce(lines):
    while True:
        lines.put(tokenize())


context = multiprocessing.get_context("fork")
lines = context.Queue(2)
producer = context.Process(target=produce, args=(lines,))
producer.start()
for step in steps(culprit=producer.pid):
    lines.get()
    burn(0.008)
