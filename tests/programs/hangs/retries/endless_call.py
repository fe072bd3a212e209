"""One call of a built-in function never returns.

verdict: unknown
says: total_length
says: one call
"""
import itertools


def total_length():
    return sum(itertools.repeat(0))


print("READY", flush=True)
total_length()
