"""Runs PyTorch's own _memory_viz.py on a snapshot, and prints the totals that the snapshot holds."""

import importlib.util
import json
import pathlib
import pickle
import subprocess
import sys

tool = pathlib.Path(importlib.util.find_spec("torch").origin).parent / "cuda/_memory_viz.py"
for action in [["stats"], ["trace"], ["trace_plot", "-o", "/dev/null"], ["segment_plot", "-o", "/dev/null"]]:
    # -P keeps the tool's folder, which has a `random.py` of its own, off the path.
    subprocess.run([sys.executable, "-P", tool, *action, sys.argv[1]], check=True, stdout=subprocess.DEVNULL)

segments = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())["segments"]
for segment in segments:
    address = segment["address"]
    for block in segment["blocks"]:
        assert block["address"] == address
        address += block["size"]
    assert address == segment["address"] + segment["total_size"]
totals = {"allocated": "allocated_size", "reserved": "total_size"}
print(json.dumps({name: sum(segment[field] for segment in segments) for name, field in totals.items()}))
