"""The work of the demo: train for real with one slow dataloader, then collect as for any job."""

import asyncio
import importlib.util

from analysis.errors import InputError
from fabweb.runs.models import NodeState
from workers.remote.fleet import Fleet
from workers.remote.hosts import Host
from workers.tasks.context import Outcome, RunContext
from workers.tasks.traces import collect

SLOW_RANK = 2
SLOW_READ_S = 0.2  # well above what a busy laptop adds by chance
DEADLINE_S = 300


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise InputError(
            "The demo trains a real model, so it needs torch. Install it with: pip install torch"
        )


def train_and_collect(context: RunContext) -> Outcome:
    async def train(fleet: Fleet, rank: int, host: Host) -> None:
        args = {
            "rank": rank,
            "world_size": len(context.hosts),
            "rendezvous": str(context.scratch / "rendezvous"),
            "read_s": SLOW_READ_S if rank == SLOW_RANK else 0,
        }
        context.progress(host, NodeState.RUNNING, "Starting torch")
        async with fleet.launch(host, "workers.node.demo_job", args, deadline_s=DEADLINE_S) as program:
            async for message in program.messages():
                context.progress(host, NodeState.RUNNING, message)

    async def train_all(fleet: Fleet) -> None:
        try:
            async with asyncio.TaskGroup() as ranks:
                for rank, host in enumerate(context.hosts):
                    ranks.create_task(train(fleet, rank, host))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    require_torch()
    context.stage("Training on four SSH nodes")
    context.on_nodes(train_all)
    return collect(context)
