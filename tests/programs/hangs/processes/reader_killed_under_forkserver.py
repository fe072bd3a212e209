"""A consumer is killed while it waits in get(), and takes the queue's read lock with it.

verdict: stuck
says: consume
says: holder has died
says: SIGKILL
"""
import multiprocessing
import time


def consume(jobs, started):
    started.set()
    while True:
        jobs.get()
        jobs.task_done()


def start():
    started = context.Event()
    consumer = context.Process(target=consume, args=(jobs, started))
    consumer.start()
    started.wait()
    return consumer


if __name__ == "__main__":
    context = multiprocessing.get_context("forkserver")
    jobs = context.JoinableQueue()
    first = start()
    time.sleep(0.5)
    first.kill()
    first.join()
    print("READY", first.pid, start().pid, flush=True)
    jobs.put(1)
    jobs.join()
