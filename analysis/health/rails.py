"""Which NIC each GPU sends through, and which switch each NIC is cabled to."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..findings import Finding, Severity
from ..tools import topo
from ..tools.peers import odd_ones
from ..tools.ports import Port, compute_ports
from .facts import NodeFacts
from .findings import HealthCode
from .raw import CheckOutput

DISTANCES = topo.NEAREST_FIRST
_SMPQUERY = re.compile(r"smpquery -C (\S+) -P ([0-9]+)")
_SWITCH_GUID = re.compile(r"^(?:Node)?Guid:\.*(0x[0-9a-f]+)", re.MULTILINE)
_LLDP_NAME = re.compile(r"^lldp\.(.+?)\.chassis\.name=(.+)$", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Rail:
    """One GPU's way out of its node. Where affinity is unknown, there is one for each compute port."""

    gpu: str | None
    port: Port | None
    distance: str | None
    switch: str | None


def read_topology(check: CheckOutput) -> dict[str, Any]:
    return {} if check.problem else {"topology": topo.parse(check.text("nvidia-smi topo -m"))}


def read_switches(check: CheckOutput) -> dict[str, Any]:
    switches = dict(_LLDP_NAME.findall(check.text("lldpctl -f keyvalue")))
    for command, text in check.outputs.items():
        if (port := _SMPQUERY.match(command)) and (guid := _SWITCH_GUID.search(text)):
            switches[f"{port[1]} port {port[2]}"] = guid[1]
    return {"switches": switches}


def rails(node: NodeFacts) -> list[Rail]:
    ports = sorted(compute_ports(node.ports), key=lambda port: (len(port.device), port.name))
    if node.topology is None or not node.topology.gpus:
        return [Rail(gpu=None, port=port, distance=None, switch=_switch(node, port)) for port in ports]
    found = []
    used: Counter[Port] = Counter()
    for gpu in node.topology.gpus:
        links = node.topology.links.get(gpu, {})
        ranked = {
            port: DISTANCES.index(links[port.device]) for port in ports if links.get(port.device) in DISTANCES
        }
        # As NCCL does: the nearest, and among equals one that no other GPU has taken.
        port = min(ranked, key=lambda port: (ranked[port], used[port]), default=None)
        name = f"GPU {gpu.removeprefix('GPU')}"
        if port is None:
            found.append(Rail(gpu=name, port=None, distance=None, switch=None))
        else:
            used[port] += 1
            found.append(Rail(gpu=name, port=port, distance=links[port.device], switch=_switch(node, port)))
    return found


def _switch(node: NodeFacts, port: Port) -> str | None:
    return node.switches.get(port.name) or node.switches.get(node.port_interfaces.get(port.name, ""))


def misaligned(nodes: Sequence[NodeFacts]) -> Iterator[Finding]:
    """A GPU further from its NIC than the same GPU is on its peers. In some designs all are far."""
    by_gpu: dict[str, dict[str, Rail]] = defaultdict(dict)
    for node in nodes:
        for rail in rails(node):
            if rail.gpu and rail.port:
                by_gpu[rail.gpu][node.host] = rail
    for gpu, copies in by_gpu.items():
        distances = {host: DISTANCES.index(rail.distance or "") for host, rail in copies.items()}
        usual, odd = odd_ones(distances)
        for host in odd:
            port, distance = copies[host].port, copies[host].distance
            if port and usual is not None and distances[host] > max(usual, DISTANCES.index("PXB")):
                yield Finding(
                    code=HealthCode.GPU_NIC_MISALIGNED,
                    severity=Severity.WARNING,
                    subject=gpu,
                    summary=f"Its nearest NIC, {port.device}, is reached through the CPU ({distance}), "
                    f"while on its peers it is at {DISTANCES[usual]}.",
                    evidence=(f"{gpu} to {port.device}: {distance}",),
                    next_step="Look for a NIC that is missing or in another slot than on the other nodes.",
                    host=host,
                )


def miswired(nodes: Sequence[NodeFacts]) -> Iterator[Finding]:
    """A switch most of whose cables come from one port of each node is that port's rail."""
    cables: dict[str, dict[tuple[str, str], str]] = defaultdict(dict)
    for node in nodes:
        for port in compute_ports(node.ports):
            if switch := _switch(node, port):
                cables[switch][node.host, port.name] = port.name
    for switch, ends in cables.items():
        usual, odd = odd_ones(ends)
        for host, name in odd:
            yield Finding(
                code=HealthCode.RAIL_MISWIRED,
                severity=Severity.WARNING,
                subject=name,
                summary=f"It is cabled to the switch that takes {usual} of the other nodes.",
                evidence=(
                    f"Switch {switch}: {len(ends) - len(odd)} of its {len(ends)} cables are from {usual}",
                ),
                next_step="Move the cable to its own rail's switch; two cables are usually swapped.",
                host=host,
            )
