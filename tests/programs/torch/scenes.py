"""Four ranks that hang in one way, or stay healthy in one that looks like a hang. Prints READY once it is so.

usage: [with-stand-in] PYTHON scenes.py BACKEND SCENE [GUILTY_RANK]   (rank 2 by default)

With DUMPS=FOLDER, each rank writes its Flight Recorder there, as a pickle and as JSON, once FOLDER/now exists.
With CLAIMED_VERSION, PyTorch passes for that release.
"""
import itertools
import multiprocessing
import os
import queue
import signal
import socket
import sys
import threading
import time

import torch
import torch.distributed as dist
from _dumps import write_dumps_on_request

backend, scene, guilty = sys.argv[1], sys.argv[2], int((sys.argv[3:] or [2])[0])
SIZE = 4
torch.version.__version__ = os.environ.get("CLAIMED_VERSION", torch.version.__version__)
device = "cuda" if backend == "nccl" else "cpu"


def ready():
    print("READY", flush=True)


def fault(step):
    """Whether it is this rank's turn to go wrong."""
    if (rank, step) == (guilty, 3):
        ready()
    return (rank, step) == (guilty, 3)


def read_shard(step):
    if fault(step):
        time.sleep(3600)


def tensor(size=4):
    return torch.empty(size, device=device)


def finish(*_):
    if backend == "nccl":
        torch.cuda.synchronize()


def steps():
    return itertools.count()


def absent():
    for step in steps():
        read_shard(step)
        finish(dist.all_reduce(tensor()))


def first_use():
    group = dist.new_group(range(SIZE), group_desc="late")
    dist.barrier()
    read_shard(3)
    finish(dist.all_reduce(tensor(), group=group))


def behind():
    for step in steps():
        read_shard(step)
        for work in [dist.all_reduce(tensor(), async_op=True) for _ in range(3)]:
            work.wait()
        finish()


def other_operation():
    for step in steps():
        finish(dist.broadcast(tensor(), 0) if fault(step) and backend == "nccl" else dist.all_reduce(tensor()))


def other_sizes():
    for step in steps():
        finish(dist.all_reduce(tensor(8 if fault(step) else 4)))


def other_group():
    usual, other = (dist.new_group(range(SIZE), group_desc=name) for name in ("usual", "other"))
    finish(dist.all_reduce(tensor(), group=other))
    for step in steps():
        finish(dist.all_reduce(tensor(), group=other if fault(step) else usual))


def split():
    group = dist.split_group(split_ranks=[[0, 1], [2, 3]], group_desc="half")
    for step in steps():
        read_shard(step)
        dist.all_reduce(tensor(), group=group)
        finish(dist.all_reduce(tensor()))


def exited():
    for step in steps():
        if fault(step):
            time.sleep(0.3)
            os._exit(0)
        finish(dist.all_reduce(tensor()))


def stopped():
    for step in steps():
        if fault(step):
            os.kill(os.getpid(), signal.SIGSTOP)
        finish(dist.all_reduce(tensor()))


def link_down():
    """Needs STAND_IN_BROKEN_AFTER=3."""
    for step in steps():
        fault(step)
        finish(dist.all_reduce(tensor()))


def stage(before_sending):
    for step in steps():
        if rank > 0:
            finish(dist.recv(tensor(), rank - 1))
        before_sending(step)
        if rank < SIZE - 1:
            finish(dist.send(tensor(), rank + 1))


def pipeline():
    stage(read_shard)


def ring():
    dist.barrier()
    for step in steps():
        read_shard(step)
        batch = [dist.P2POp(dist.isend, tensor(), (rank + 1) % SIZE), dist.P2POp(dist.irecv, tensor(), (rank - 1) % SIZE)]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
        finish()


def crossed():
    """Each receives from its neighbour before it sends."""
    for step in steps():
        first, second = (dist.recv, dist.send) if rank % 2 or fault(step) else (dist.send, dist.recv)
        finish(first(tensor(), rank ^ 1), second(tensor(), rank ^ 1))
        finish(dist.all_reduce(tensor()))


def polled_handle():
    for step in steps():
        read_shard(step)
        work = dist.all_reduce(tensor(), async_op=True)
        while not work.is_completed():
            time.sleep(0.01)


def store():
    if fault(3):
        time.sleep(3600)
    dist.distributed_c10d._get_default_store().get("settings")


def late_to_join():
    raise AssertionError("the ranks never meet")


class Scale(torch.nn.Module):
    """It needs no library that the stand-in lacks."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(tensor(64))

    def forward(self, values):
        return values * self.weight


def train(model, before_step):
    for step in steps():
        before_step(step)
        model(tensor(64)).backward(tensor(64))
        finish()


def ddp():
    train(torch.nn.parallel.DistributedDataParallel(Scale(), init_sync=False), read_shard)


def fsdp():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    train(fully_shard(Scale(), mesh=init_device_mesh(device, (SIZE,))), read_shard)


def backward_hook():
    model, passes = torch.nn.parallel.DistributedDataParallel(Scale(), init_sync=False), steps()
    model.module.weight.register_hook(lambda _: read_shard(next(passes)))
    train(model, id)


def healthy_ddp():
    train(torch.nn.parallel.DistributedDataParallel(Scale(), init_sync=False), fault)


def healthy_pipeline():
    stage(lambda step: (fault(step), time.sleep(0.05)))


def healthy_slow_reads():
    """One rank waits 2 s for every batch, in a call that does not say how long it will take."""
    batches = queue.Queue()
    for step in steps():
        fault(step - 3)
        if rank == guilty:
            threading.Timer(2, batches.put, [step]).start()
            batches.get()
        finish(dist.all_reduce(tensor()))


def healthy_server():
    if rank == 0:
        requests, listener = queue.Queue(), socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=lambda: requests.put(listener.accept())).start()
    for step in steps():
        if rank == 0 and step == 3:
            ready()
            requests.get()
        finish(dist.broadcast(tensor(), 0))


def run(number, port):
    global rank
    rank = number
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(SIZE), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    os.environ.update(GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    if backend == "nccl":
        torch.cuda.set_device(rank)
    if scene == "late-to-join":
        read_shard(3)
    dist.init_process_group(backend, device_id=torch.device(device, rank) if scene == "split" else None)
    write_dumps_on_request(rank, backend)
    globals()[scene.replace("-", "_")]()


with socket.create_server(("127.0.0.1", 0)) as free:
    port = free.getsockname()[1]
# Forked, so that PyTorch is imported once.
for number in range(SIZE):
    multiprocessing.get_context("fork").Process(target=run, args=(number, port)).start()
while multiprocessing.active_children():
    time.sleep(3600)
