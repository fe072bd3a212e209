"""A forked child uses polars, whose pool of threads stayed in the parent.

verdict: stuck
says: summarise
says: was forked
"""
import multiprocessing
import os

import polars


def summarise():
    table = polars.DataFrame({"key": [n % 7 for n in range(100000)], "value": range(100000)})
    return table.group_by("key").agg(polars.col("value").sum()).sort("key")


def work():
    print("READY", os.getpid(), flush=True)
    summarise()


summarise()
child = multiprocessing.get_context("fork").Process(target=work)
child.start()
child.join()
