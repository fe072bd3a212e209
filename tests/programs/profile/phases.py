"""Python that calls C that calls Python, in a thread and a forked child too, and that waits."""
import os
import threading
import time


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(20000))


def key(item):
    spin(0.1)


def through_c():
    list(map(key, [1, 2]))


def loader():
    spin(0.2)


def in_child():
    spin(0.2)


def nap():
    time.sleep(0.4)


def main():
    nap()
    through_c()
    thread = threading.Thread(target=loader)
    thread.start()
    thread.join()
    if not os.fork():
        in_child()
        os._exit(0)
    os.wait()


main()
