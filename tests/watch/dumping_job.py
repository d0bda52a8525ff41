"""Four gloo ranks in two pairs. Rank 3 stops; all dump their Flight Recorder before that, and after."""

import multiprocessing
import os
import sys
import time
from pathlib import Path

os.environ.update(TORCH_FR_BUFFER_SIZE="100", GLOO_SOCKET_IFNAME="lo")

import torch
import torch.distributed as dist

OUT = Path(sys.argv[1])


def dump(name, rank):
    for folder, content in [
        (name, torch._C._distributed_c10d._dump_fr_trace()),
        (f"{name}-json", torch._C._distributed_c10d._dump_fr_trace_json()),
    ]:
        (OUT / folder).mkdir(exist_ok=True)
        (OUT / folder / f"trace_{rank}").write_bytes(content)


def be_rank(rank, barrier):
    dist.init_process_group("gloo", f"file://{OUT}/store", world_size=4, rank=rank)
    pair = [dist.new_group([0, 1]), dist.new_group([2, 3])][rank // 2]
    for _ in range(3):
        dist.all_reduce(torch.ones(8), group=pair)
        dist.all_reduce(torch.ones(100))
    time.sleep(0.5)
    dump("healthy", rank)
    if rank < 2:
        dist.all_reduce(torch.ones(8), group=pair)
        dist.all_reduce(torch.ones(100), async_op=True)
    elif rank == 2:
        dist.all_reduce(torch.ones(8), group=pair, async_op=True)
    dump("hung", rank)
    barrier.wait()
    os._exit(0)


if __name__ == "__main__":
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(4)
    ranks = [context.Process(target=be_rank, args=(rank, barrier)) for rank in range(4)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
