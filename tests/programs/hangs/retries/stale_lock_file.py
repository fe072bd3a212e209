r"""A process died and left its lock file, which names it. Another backs off and tries again.

verdict: stuck
says: build_cache
says: cache\.lock.*has exited
"""
import os
import time
from pathlib import Path

if (child := os.fork()) == 0:
    Path("cache.lock").write_text(f"{os.getpid()}\n")
    os._exit(1)
os.wait()


def build_cache():
    delay = 0.01
    while True:
        try:
            return os.open("cache.lock", os.O_CREAT | os.O_EXCL)
        except FileExistsError:
            time.sleep(delay := min(2 * delay, 5))


print("READY", child, flush=True)
build_cache()
