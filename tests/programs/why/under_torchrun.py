"""torchrun ... under_torchrun.py MODE STORE: one rank of ranks_hang.py, which must be importable."""
import os
import sys
import threading
import time

import ranks_hang


def announce():
    hung.wait()
    time.sleep(1)
    print("HUNG", flush=True)


hung = threading.Event()
if os.environ["RANK"] == "0":
    threading.Thread(target=announce, daemon=True).start()
ranks_hang.train(int(os.environ["RANK"]), sys.argv[1], sys.argv[2], time.time() + 300, hung)
