"""For scripts/check-gpu: PyTorch workloads. Each line of input is an expression, and the answer is its value."""

import json
import os
import statistics
import sys
import tempfile
import time

import torch

try:
    import triton
    import triton.language as tl

    @triton.jit
    def double(values, BLOCK: tl.constexpr):
        offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(values + offsets, tl.load(values + offsets) * 2)
except ImportError:
    triton = None

RANK = int(os.environ.get("RANK", "0"))
DEVICE = torch.device("cuda", RANK % torch.cuda.device_count())
REPEATS = 20
torch.cuda.set_device(DEVICE)
torch.manual_seed(0)
square = torch.randn(4096, 4096, device=DEVICE)
images = torch.randn(32, 64, 112, 112, device=DEVICE)
convolution = torch.nn.Conv2d(64, 128, 3).to(DEVICE)
long_vector = torch.zeros(1 << 27, device=DEVICE)
graph = torch.cuda.CUDAGraph()
kept = []

WORKLOADS = {
    "matmul": lambda: square @ square,
    "cudnn": lambda: convolution(images),
    "triton": lambda: double[(len(long_vector) // 1024,)](long_vector, BLOCK=1024),
    "graph": graph.replay,
    "nccl": lambda: torch.distributed.all_reduce(long_vector),
}


def capture():
    """Captures while another stream has work, so that the poller is querying throughout."""
    busy = torch.cuda.Stream()
    expected = (square @ square).relu().sum()
    with torch.cuda.graph(graph):
        with torch.cuda.stream(busy):
            torch.cuda._sleep(1_000_000_000)
        kept.append((square @ square).relu().sum())
        time.sleep(0.1)
    graph.replay()
    return torch.allclose(kept[-1], expected, rtol=1e-3)


def join(store):
    torch.distributed.init_process_group("nccl", f"file://{store}", rank=RANK, world_size=2)


def run(name):
    for _ in range(REPEATS):
        WORKLOADS[name]()
    torch.cuda.synchronize()


def profiled(name):
    """The duration in microseconds of each kernel that torch.profiler sees."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        run(name)
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(f"{folder}/trace.json")
        with open(f"{folder}/trace.json") as file:
            return [event["dur"] for event in json.load(file)["traceEvents"] if event.get("cat") == "kernel"]


def hold_tensors():
    tensors = [torch.empty(1 + index * 7919 % 900_000, device=DEVICE) for index in range(500)]
    kept.extend(tensors[::3])


def counters():
    stats = torch.cuda.memory_stats()
    names = {
        "tensor_bytes": "allocated_bytes.all.current",
        "peak_tensor_bytes": "allocated_bytes.all.peak",
        "segment_bytes": "reserved_bytes.all.current",
    }
    return {ours: stats[theirs] for ours, theirs in names.items()}


def too_much():
    try:
        torch.empty(1 << 42, device=DEVICE)
    except torch.cuda.OutOfMemoryError:
        return True


def step_seconds():
    """The median training step of a transformer of about 75 million parameters."""
    if not kept:
        layer = torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True)
        model = torch.nn.TransformerEncoder(layer, 6).to(DEVICE)
        kept.extend([model, torch.optim.AdamW(model.parameters()), torch.randn(16, 512, 1024, device=DEVICE)])
    model, optimizer, batch = kept
    times = []
    for _ in range(10):
        start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


print("ready", flush=True)
for line in sys.stdin:
    print("answer", json.dumps(eval(line)), flush=True)
