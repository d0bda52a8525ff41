"""`fabweb bench` on real gloo traffic over slowed links, as root: python -m benchmarks.lab_faults"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass

from tests.lab.cluster import Lab

NODES = 4


@dataclass(frozen=True)
class Fault:
    cause: str
    at_fault: tuple[int, ...] = ()
    limited_nodes: tuple[int, ...] = ()
    limited_pair: tuple[int, int] | None = None


FAULTS = {
    "one-node": Fault("slow-node", (2,), limited_nodes=(2,)),
    "two-nodes": Fault("slow-node", (0, 3), limited_nodes=(0, 3)),
    "one-pair": Fault("slow-link", (1, 3), limited_pair=(1, 3)),
    "all-links": Fault("all-slow", limited_nodes=tuple(range(NODES))),
    "healthy": Fault("none"),
}


def trial(lab: Lab, name: str, rate_mbit: int) -> bool:
    fault, names = FAULTS[name], [host.name for host in lab.hosts]
    for node in range(NODES):
        lab.network.heal(node)
    for node in fault.limited_nodes:
        lab.network.limit_node(node, rate_mbit)
    if fault.limited_pair:
        lab.network.limit_pair(*fault.limited_pair, rate_mbit)

    started = time.monotonic()
    command = [sys.executable, "-m", "fabweb", "bench", *lab.cli_arguments, "--json"]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    verdict = report["verdict"]
    right = (verdict["cause"], verdict["hosts"]) == (fault.cause, [names[node] for node in fault.at_fault])
    shares = [
        (pair["busbw_gb_s"] or 0) / (rate_mbit / 8000)
        for pair in report["pairs"]
        if tuple(pair["nodes"]) == fault.limited_pair or set(pair["nodes"]) & set(fault.limited_nodes)
    ]
    shaped = f", shaped pairs at {min(shares):.1%} to {max(shares):.1%} of their rate" if shares else ""
    outcome = verdict["cause"] if right else f"WRONG: {verdict['summary']}"
    print(
        f"{name:10} {outcome}; {report['rounds']} rounds, {time.monotonic() - started:.0f} s, "
        f"noise {report['noise'] or 0:.0%}{shaped}",
        flush=True,
    )
    return right


@contextlib.contextmanager
def busy_processes(count: int) -> Iterator[None]:
    """In bursts, which is harder on a benchmark than a steady load."""
    bursts = (
        "import random, time\n"
        "while True:\n"
        "    until = time.time() + random.uniform(0.1, 4)\n"
        "    while time.time() < until: pass\n"
        "    time.sleep(random.uniform(0, 2))"
    )
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", bursts])).kill)
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", nargs="+", choices=list(FAULTS), default=list(FAULTS))
    parser.add_argument("--healthy-runs", type=int, default=10)
    parser.add_argument("--rate-mbit", type=int, default=200)
    parser.add_argument("--busy", type=int, default=0, metavar="N", help="processes that compete for the CPU")
    args = parser.parse_args()
    names = [name for name in args.faults for _ in range(args.healthy_runs if name == "healthy" else 1)]
    with (
        tempfile.TemporaryDirectory() as folder,
        Lab(folder, NODES, namespaces=True) as lab,
        busy_processes(args.busy),
    ):
        right = sum(trial(lab, name, args.rate_mbit) for name in names)
    print(f"{right} of {len(names)} verdicts were right.")


if __name__ == "__main__":
    main()
