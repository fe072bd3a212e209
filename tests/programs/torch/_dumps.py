"""Has PyTorch write a rank's Flight Recorder, as it does after a timeout."""
import os
import threading
import time
from pathlib import Path

import torch


def write(folder, rank, backend):
    while not (folder / "now").exists():
        time.sleep(0.1)
    c10d = torch._C._distributed_c10d
    if hasattr(c10d, "ProcessGroupNCCL2") and backend == "nccl":
        forms = c10d._dump_fr_trace(backend="nccl2"), c10d._dump_fr_trace_json(backend="nccl2")
    elif backend == "nccl":
        forms = c10d._dump_nccl_trace(), c10d._dump_nccl_trace_json()
    else:
        forms = c10d._dump_fr_trace(), c10d._dump_fr_trace_json()
    for form, contents in zip((f"pickle/trace_{rank}", f"json/trace_{rank}.json"), forms):
        (folder / form).parent.mkdir(exist_ok=True)
        (folder / form).write_bytes(contents)
    (folder / f"done-{rank}").touch()


def write_dumps_on_request(rank, backend):
    if "DUMPS" in os.environ:
        threading.Thread(target=write, args=(Path(os.environ["DUMPS"]), rank, backend), daemon=True).start()
