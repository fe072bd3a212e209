"""Puts one thread into each kind of wait, then prints the kernel's id for each thread's name."""

import concurrent.futures
import json
import os
import queue
import sys
import threading
import time
import types

plain = threading.Lock()
handed_over = threading.Lock()
reentrant = threading.RLock()
abandoned = threading.RLock()
guarded = threading.Condition()
idle = threading.Condition(threading.Lock())
never = threading.Event()
empty = queue.Queue()
full = queue.Queue(1)
tokens = threading.Semaphore(0)
barrier = threading.Barrier(2)
holding = threading.Event()
sys.gate = threading.Event()


class Account:
    def __init__(self):
        self.mutex = threading.Lock()

    def hold(self):
        with self.mutex, plain, reentrant, guarded:
            try:
                holding.set()
                never.wait()
            finally:
                pass

    def enter(self):
        with self.mutex:
            pass


def enter(lock):
    with lock:
        pass


def enter_guarded():
    with guarded:
        pass


def wait_idle():
    with idle:
        idle.wait()


def train():
    secret = "hunter2"
    for epoch in range(2, 9):
        for batch_idx in range(7, 9):
            never.wait()
    return secret


def start(name, target, *arguments):
    thread = threading.Thread(target=target, name=name, args=arguments)
    thread.start()
    return thread


os.environ["RANK"] = "5"
account = Account()
holder = start("holder", account.hold)
holding.wait()
handed_over.acquire()
full.put(0)

pool = concurrent.futures.ThreadPoolExecutor(2, thread_name_prefix="pool")
futures = [pool.submit(never.wait) for _ in range(5)]
while not (futures[0].running() and futures[1].running()):
    time.sleep(0.01)

start("importer", __import__, "slow_module")
sys.gate.wait()
start("second importer", __import__, "slow_module")
start("lock", enter, plain)
start("attribute", account.enter)
start("unowned", lambda: handed_over.acquire())
start("rlock", lambda: reentrant.acquire(timeout=9999))
start("guarded", enter_guarded)
start("condition", wait_idle)
start("join", lambda: holder.join())
start("event", lambda: never.wait())
start("get", lambda: empty.get())
start("put", lambda: full.put(1))
start("drain", lambda: full.join())
start("semaphore", lambda: tokens.acquire())
start("barrier", lambda: barrier.wait())
start("running", lambda: futures[0].result())
start("queued", lambda: futures[4].result())
start("train", train)

# No thread starts after the owner has gone, so none can take over its identity.
gone = types.SimpleNamespace(event=threading.Event())
start("orphan", lambda: gone.event.wait() and enter(abandoned))
start("quitter", abandoned.acquire).join()
gone.event.set()
print(json.dumps({thread.name: thread.native_id for thread in threading.enumerate()}), flush=True)
