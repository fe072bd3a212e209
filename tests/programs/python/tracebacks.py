"""Parks threads in many kinds of frame, then prints each one's traceback by the kernel's thread id.

With `fork`, it does so in a child forked from a thread, and the parent only waits.
"""

import ctypes
import json
import os
import sys
import threading
import time
import traceback

libc = ctypes.CDLL(None)
parked = threading.Semaphore(0)
reader, _writer = os.pipe()
ids = {}


def park():
    ids[threading.get_ident()] = libc.syscall(186)  # gettid
    os.read(reader, parked.release() or 1)


def generate():
    yield [park() for _ in range(1)]


async def coroutine():
    park()


class Gauge:
    def __init__(self, blocks):
        if blocks:
            park()

    @property
    def level(self):
        return sorted([1], key=lambda _: park())


def specialised():
    # Once hot, the call runs __init__ under a frame that no traceback shows.
    for number in range(5000):
        Gauge(number == 4999)


def recurse(depth):
    return recurse(depth - 1) if depth else park()


def handling():
    try:
        raise ValueError
    except ValueError:
        return max(
            1,
            park(),
        )


def удерживать_数据():
    park()


def class_body():
    class Inside:
        park()


def compiled():
    exec(compile("\n" * 700 + "park()", "<généré 🙂>", "exec"), globals())


def callback():
    compare = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(lambda *_: park())
    libc.qsort((ctypes.c_int * 2)(), 2, 4, compare)


def report():
    work = [
        lambda: next(generate()),
        lambda: coroutine().send(None),
        lambda: Gauge(False).level,
        lambda: recurse(800),
        specialised,
        handling,
        удерживать_数据,
        class_body,
        compiled,
        callback,
    ]
    for number, target in enumerate(work):
        threading.Thread(target=target, name=f"wörker {number}", daemon=True).start()
        parked.acquire()
    # A thread that Python never hears of.
    libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)

    def describe(frame):
        return [[each.f_code.co_name, each.f_code.co_filename, line] for each, line in traceback.walk_stack(frame)]

    def watch():
        def is_parked(frame):
            return frame.f_code is park.__code__ and frame.f_lineno == park.__code__.co_firstlineno + 2

        parked.acquire()
        while not all(is_parked(sys._current_frames()[ident]) for ident in ids):
            time.sleep(0.01)
        frames = sys._current_frames()
        names = {thread.ident: thread.name for thread in threading.enumerate()}
        threads = [{"tid": ids[ident], "name": names[ident], "frames": describe(frames[ident])} for ident in ids]
        print(json.dumps({"pid": os.getpid(), "threads": threads}), flush=True)

    threading.Thread(target=watch).start()
    park()


def fork():
    if os.fork() == 0:
        report()
    os.wait()


if sys.argv[1:] == ["fork"]:
    threading.Thread(target=fork).start()
else:
    report()
