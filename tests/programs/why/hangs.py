"""hangs.py KIND [LIBRARY]: hangs in one way, or stays healthy in one that looks like a hang.

Prints one line once it is so: the ids of the true culprits, if there are any.
"""
import asyncio
import concurrent.futures
import ctypes
import itertools
import multiprocessing
import os
import queue
import socket
import subprocess
import sys
import threading
import time

first, second = threading.RLock(), threading.RLock()


def start(target, *arguments):
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread


def announce(*ids):
    print(*ids, flush=True)


def lock_order(a, b):
    both = threading.Barrier(2)

    def take(outer, inner):
        with outer:
            both.wait()
            with inner:
                pass

    threads = [start(take, a, b), start(take, b, a)]
    announce(*(thread.native_id for thread in threads))
    threads[0].join()


def rlock_order():
    lock_order(first, second)


def plain_lock_order():
    lock_order(threading.Lock(), threading.Lock())


def holder_sleeps():
    def hold():
        with first:
            announce(threading.get_native_id())
            while True:
                time.sleep(0.2)

    start(hold)
    while first.acquire(blocking=False):
        first.release()
    first.acquire()


def counted_retries():
    def hold():
        with first:
            announce(threading.get_native_id())
            time.sleep(1000)

    start(hold)
    for _ in itertools.count():
        if first.acquire(timeout=0.3):
            first.release()


def gil_against_mutex():
    releasing, holding = ctypes.CDLL(sys.argv[2]), ctypes.PyDLL(sys.argv[2])
    thread = start(releasing.lock_then_take_gil)
    releasing.await_locked()
    announce(os.getpid(), thread.native_id)
    holding.lock_with_gil()


def gil_held_asleep():
    start(time.sleep, 0.1)
    announce(os.getpid())
    ctypes.PyDLL(None).pause()


def pool_waits_for_itself():
    pool = concurrent.futures.ThreadPoolExecutor(1)

    def outer():
        announce(threading.get_native_id())
        return pool.submit(print).result()

    pool.submit(outer).result()


def child_fills_pipe():
    child = subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE)
    announce(os.getpid(), child.pid)
    child.wait()


def tasks_await_each_other():
    async def main():
        async def follow(index):
            await tasks[index]

        tasks = [asyncio.create_task(follow(1), name="left"), asyncio.create_task(follow(0), name="right")]
        announce(os.getpid())
        await tasks[0]

    asyncio.run(main())


def event_loop_blocked():
    async def main():
        announce(os.getpid())
        time.sleep(1000)  # noqa: ASYNC251 (that is the hang)

    asyncio.run(main())


def task_never_done():
    jobs = queue.Queue()
    jobs.put(1)
    start(lambda: [jobs.get(), jobs.get()])
    announce(os.getpid())
    jobs.join()


def pool_worker_died():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        announce(os.getpid())
        pool.apply(os._exit, [1])


def ask_server():
    host, port = sys.argv[2].rsplit(":", 1)
    connection = socket.create_connection((host, int(port)))
    announce(threading.get_native_id())
    connection.recv(1)


def prefetch_from_server():
    batches = queue.Queue()
    start(ask_server)
    batches.get()


def serve_beside_a_connection():
    start(ask_server)
    socket.create_server(("127.0.0.1", 0)).accept()


def idle_queue():
    jobs = queue.Queue()
    for _ in range(4):
        start(jobs.get)
    announce()
    sys.stdin.read()


def idle_processes():
    with multiprocessing.get_context("fork").Pool(3) as pool:
        pool.map(abs, range(9))
        announce()
        time.sleep(1000)


def sharing_the_gil():
    def count():
        for _ in itertools.count():
            with first:
                sum(range(1000))

    for _ in range(3):
        start(count)
    announce()
    count()


def paced_steps():
    announce()
    for step in itertools.count():
        time.sleep(0.05 + step * 0)


globals()[sys.argv[1].replace("-", "_")]()
