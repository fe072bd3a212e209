"""Spends 60%, 30% and 10% of its time in `large`, `medium` and `small`, by the clock, for another tool to profile.

usage: known_split.py SECONDS [TRACE]   With TRACE, it multiplies matrices under torch.profiler and writes that file.
"""
import contextlib
import sys
import time

label = contextlib.nullcontext


def work():
    sum(range(300))


def spin(name, seconds):
    with label(name):
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            work()


def large(unit):
    spin("phase_large", 6 * unit)


def medium(unit):
    spin("phase_medium", 3 * unit)


def small(unit):
    spin("phase_small", unit)


def main():
    for phase in large, medium, small:
        phase(float(sys.argv[1]) / 10)


if len(sys.argv) > 2:
    import torch

    torch.set_num_threads(1)
    matrix, label = torch.ones(400, 400), torch.profiler.record_function

    def work():
        torch.matmul(matrix, matrix)

    with torch.profiler.profile(with_stack=True) as profiler:
        main()
    profiler.export_chrome_trace(sys.argv[2])
else:
    main()
