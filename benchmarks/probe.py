"""Times `fabweb check` on a lab of real sshd nodes, against ClusterShell running the same probe."""

import argparse
import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.lab.cluster import Lab
from tests.lab.requirements import program
from workers.health.session import PROGRAM, ProbeOptions
from workers.remote.bundle import BOOTSTRAP, bundle
from workers.remote.fleet import DEFAULT_CONCURRENCY
from workers.remote.transport import CONNECT_TIMEOUT_S

DEAD_NODES = 10
PATIENCE_S = 600  # ClusterShell sends no heartbeats


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float  # with its children, such as ssh clients, and without the nodes
    peak_mb: float  # of its largest process


def measure(command: list[str], home: Path) -> tuple[Cost, bytes]:
    """Through GNU time: a child of this process would inherit its peak memory."""
    timed = [program("time"), "-o", str(home / "cost"), "-f", "%e %U %S %M", *command]
    output = subprocess.run(
        timed, stdout=subprocess.PIPE, env=os.environ | {"HOME": str(home)}, check=True
    ).stdout
    wall_s, user_s, system_s, peak_kib = map(float, (home / "cost").read_text().split())
    return Cost(wall_s, user_s + system_s, peak_kib * 1.024e-3), output


def fabweb(lab: Any, hosts: list[str], answering: int) -> Cost:
    arguments = ["--hosts", ",".join(hosts), *lab.cli_arguments[2:], "--json"]
    cost, output = measure([sys.executable, "-m", "fabweb", "check", *arguments], lab.folder)
    probed = sum(node["reachable"] for node in json.loads(output)["nodes"])
    if probed != answering:
        sys.exit(f"fabweb probed {probed} nodes of {answering}.")
    return cost


def clustershell(lab: Any) -> Cost:
    """With OpenSSH at its fastest: its default key exchange is several times dearer than this one."""
    config, order = lab.folder / "ssh_config", lab.folder / "order"
    aliases = "".join(f"Host n{n.index}\n HostName {n.address}\n Port {n.port}\n" for n in lab.nodes)
    config.write_text(
        f"{aliases}Host *\n IdentityFile {lab.identity}\n UserKnownHostsFile {lab.known_hosts}\n"
        " KexAlgorithms curve25519-sha256\n Ciphers aes128-gcm@openssh.com\n"
    )
    script = bundle(PROGRAM, ProbeOptions().arguments, deadline_s=PATIENCE_S, silence_s=PATIENCE_S)
    order.write_bytes(script)
    arguments = [str(config), str(order), f"n[0-{len(lab.nodes) - 1}]", f"python3 {BOOTSTRAP}"]
    command = [sys.executable, str(Path(__file__).with_name("probe_clustershell.py")), *arguments]
    cost, output = measure([*command, str(DEFAULT_CONCURRENCY)], lab.folder)
    if int(output) != len(lab.nodes):
        sys.exit(f"ClusterShell probed {int(output)} nodes of {len(lab.nodes)}.")
    return cost


def with_dead_nodes(lab: Any, hosts: list[str]) -> Cost:
    """They accept a connection and say nothing, and come last in the list, which is the worst case."""
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(DEAD_NODES)]
        return fabweb(lab, [*hosts, *(f"127.0.0.1:{s.getsockname()[1]}" for s in silent)], len(hosts))


def median(costs: list[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*(vars(cost).values() for cost in costs), strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Lab(folder, args.nodes) as lab:
        hosts = [str(host) for host in lab.hosts]
        pairs = [(fabweb(lab, hosts, len(hosts)), clustershell(lab)) for _ in range(args.repeats)]
        alone, dead = fabweb(lab, hosts[:1], 1), with_dead_nodes(lab, hosts)
    ours, theirs = median([pair[0] for pair in pairs]), median([pair[1] for pair in pairs])
    print(f"{args.nodes} nodes, {DEFAULT_CONCURRENCY} at once, median of {args.repeats}")
    print(f"{'':38}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}")
    rows = {"fabweb check": ours, "ClusterShell, not parsing or judging": theirs}
    for name, cost in (rows | {f"fabweb check, with {DEAD_NODES} dead nodes more": dead}).items():
        print(f"{name:38}{cost.wall_s:8.1f}{cost.cpu_s:8.1f}{cost.peak_mb:9.0f}")
    more = max(1, args.nodes - 1)
    cpu_ms, memory_kb = (ours.cpu_s - alone.cpu_s) / more * 1e3, (ours.peak_mb - alone.peak_mb) / more * 1e3
    print(f"fabweb's own cost for each node: {cpu_ms:.1f} ms of CPU, {memory_kb:.0f} kB")
    print(f"The dead nodes add {dead.wall_s - ours.wall_s:.1f} s; one timeout is {CONNECT_TIMEOUT_S:.0f} s.")


if __name__ == "__main__":
    main()
