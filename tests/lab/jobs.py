"""The lab's training job, with one rank on each node."""

import subprocess
import sys
from pathlib import Path

from tests.lab.processes import free_port


def start_training(nodes, *arguments):
    """Paths among the arguments are relative to each node's own home."""
    environment = {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "WORLD_SIZE": str(len(nodes)),
        "MASTER_ADDR": nodes[0].address,
        "MASTER_PORT": str(free_port()),
    }
    command = [sys.executable, "-m", "tests.lab.training", *arguments]
    return [
        node.popen(command, environment | {"RANK": str(rank)}, stdout=subprocess.PIPE, text=True)
        for rank, node in enumerate(nodes)
    ]


def train_on(nodes, *arguments):
    """Run it to its end, and return what rank 0 printed."""
    ranks = start_training(nodes, *arguments)
    printed = [rank.communicate(timeout=300)[0] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0] * len(ranks)
    return printed[0]
