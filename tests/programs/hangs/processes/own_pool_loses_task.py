r"""One of a program's own workers dies with a task in hand, and the parent counts the results.

verdict: stuck deadlock
says: collect
says: Died earlier: pid \d+ exited with status 9
"""
import multiprocessing
import os

context = multiprocessing.get_context("fork")
tasks, results = context.SimpleQueue(), context.SimpleQueue()


def work():
    while number := tasks.get():
        results.put(os._exit(9) if number == 3 else number)


def collect():
    return [results.get() for _ in range(6)]


for _ in range(3):
    context.Process(target=work).start()
for n in range(6):
    tasks.put(n + 1)
print("READY", flush=True)
collect()
