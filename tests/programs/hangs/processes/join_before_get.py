"""The parent joins a child that cannot exit until its large result has been read.

verdict: deadlock
says: Process.join
says: empty the queue
"""
import multiprocessing

context = multiprocessing.get_context("fork")
results = context.Queue()
child = context.Process(target=lambda: results.put(bytes(1 << 20)))
child.start()
print("READY", flush=True)
child.join()
