"""A node program whose ranks misbehave on request."""

import os
import signal

from workers.node.bench import collectives
from workers.node.bench.agent import main

__all__ = ["main"]


def fail(rank, args):
    if rank.index == args["rank"]:
        if args["how"] == "raise":
            raise MemoryError("no room for the buffer")
        os.kill(os.getpid(), getattr(signal, args["how"]))
    rank.largest(0)


def corrupt(rank, case):
    """As a faulty device would: the right call, on the wrong data."""
    collective = collectives.Collective(rank, case)
    if rank.index == 1:
        collective._output[5] += 1
    collective.run()
    return collective.count_wrong()
