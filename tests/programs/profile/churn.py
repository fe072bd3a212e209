"""A light job that never settles: it keeps starting threads and programs, forking, and compiling new code."""
import itertools
import json
import os
import subprocess
import threading
import time
import zlib


def handle(number):
    zlib.compress(json.dumps([{"id": item, "request": number} for item in range(4000)]).encode())
    time.sleep(0.05)


def generated(number):
    exec(compile("sum(item * item for item in range(50000))", f"<generated {number % 500}>", "exec"))


def forked(number):
    if not os.fork():
        handle(number)
        os._exit(0)
    os.wait()


def spawned(_):
    subprocess.run(["sh", "-c", "seq 30000 | sort -r >/dev/null"], check=True)


for _ in range(8):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
print("ready", flush=True)
for number in itertools.count():
    thread = threading.Thread(target=handle, args=(number,))
    thread.start()
    (generated, forked, spawned)[number % 3](number)
    thread.join()
    time.sleep(0.15)
