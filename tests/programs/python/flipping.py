"""Flips between two chains of calls as fast as it can, while other threads wait for the GIL."""

import sys
import threading
import time
import zlib

DATA = bytes(200)


def left_3():
    return zlib.crc32(DATA)


def left_2():
    return left_3()


def left_1():
    return left_2()


def right_3():
    return zlib.adler32(DATA)


def right_2():
    return list(map(lambda _: right_3(), [0]))  # noqa: C417 (a call through native code)


def right_1():
    return right_2()


def flip():
    while True:
        left_1()
        right_1()


def starve():
    time.sleep(0.05)


if sys.argv[1:] == ["hog"]:
    sys.setswitchinterval(1000)
    threading.Thread(target=starve, name="starved").start()
print("ready", flush=True)
flip()
