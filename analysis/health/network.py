"""Network interfaces and TCP."""

import ipaddress
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from ..findings import Finding, Severity
from ..tools.codes import Code
from ..tools.interfaces import Interface, compare_interfaces, judge_interfaces
from ..tools.netstat import TcpCounters, judge_tcp
from ..tools.ports import compute_ports
from ..tools.values import integer
from .facts import Address, NodeFacts
from .rating import Rating
from .raw import CheckOutput

IFF_UP = 0x1
MAX_ROUTES = 64
_LINK_TYPES = {"1": "ether", "32": "infiniband", "772": "loopback"}


def read(check: CheckOutput) -> dict[str, Any]:
    addresses = msgspec.json.decode(check.text("addresses") or "[]", type=tuple[Address, ...])
    addressed = {address.interface for address in addresses}
    snmp = [line.split()[1:] for line in check.text("/proc/net/snmp").splitlines()]
    tcp = dict(zip(snmp[0], map(int, snmp[1]), strict=False)) if len(snmp) == 2 else {}
    time_wait = re.search(r"^TCP:.* tw ([0-9]+)", check.text("/proc/net/sockstat"), re.MULTILINE)
    counts = {"established": tcp.get("CurrEstab"), "time-wait": int(time_wait[1]) if time_wait else None}
    folders = check.folders("/sys/class/net")
    return {
        "interfaces": tuple(_interface(name, files, name in addressed) for name, files in folders.items()),
        "addresses": addresses,
        "tcp": TcpCounters(segments_sent=tcp["OutSegs"], segments_retransmitted=tcp["RetransSegs"])
        if tcp
        else None,
        "connections": {state: count for state, count in counts.items() if count is not None},
        "routes": tuple(_route(line) for line in check.text("/proc/net/route").splitlines()[1:MAX_ROUTES]),
    }


def _interface(name: str, files: dict[str, str], addressed: bool) -> Interface:
    master = re.search(r"INTERFACE=(\S+)", files.get("master/uevent", ""))
    counters: dict[str, Any] = {
        f"{way}_{what}": integer(files.get(f"statistics/{way}_{what}"))
        for way in ("rx", "tx")
        for what in ("packets", "errors", "dropped")
    }
    return Interface(
        name=name,
        mtu_bytes=integer(files.get("mtu")),
        state=files.get("operstate"),
        enabled=bool(int(files["flags"], 16) & IFF_UP) if "flags" in files else None,
        link_type=_LINK_TYPES.get(files.get("type", "")),
        virtual="device" not in files,
        master=master[1] if master else None,
        addressed=addressed,
        speed_mbit=integer(files.get("speed")) or None,
        duplex=files.get("duplex"),
        carrier_changes=integer(files.get("carrier_changes")),
        rx_missed=integer(files.get("statistics/rx_missed_errors")),
        **counters,
    )


def _route(line: str) -> str:
    interface, destination, gateway, _, _, _, _, mask = line.split()[:8]
    network, via = (ipaddress.IPv4Address(bytes.fromhex(word)[::-1]) for word in (destination, gateway))
    target = f"{network}/{int(mask, 16).bit_count()}" if int(mask, 16) else "default"
    return f"{target}{f' via {via}' if int(via) else ''} dev {interface}"


def read_connection(check: CheckOutput) -> dict[str, Any]:
    """The smoothed round trip includes delayed acknowledgements; the least one does not."""
    text = "\n".join(check.outputs.values())
    rtt = re.search(r"\bminrtt:([0-9.]+)", text) or re.search(r"\brtt:([0-9.]+)", text)
    return {"tcp_rtt_ms": float(rtt[1]) if rtt else None}


def judge(node: NodeFacts, rating: Rating, past: NodeFacts | None) -> Iterator[Finding]:
    yield from judge_interfaces(node.interfaces, past.interfaces if past else ())
    for interface in _compute_interfaces(node):
        if rating.mtu_bytes and interface.mtu_bytes and interface.mtu_bytes != rating.mtu_bytes:
            yield Finding(
                code=Code.MTU_MISMATCH,
                severity=Severity.WARNING,
                subject=interface.name,
                summary=f"Its MTU is {interface.mtu_bytes}, while {rating.name} has {rating.mtu_bytes}.",
                evidence=(f"mtu {interface.mtu_bytes}",),
                next_step=f"Run ip link set {interface.name} mtu {rating.mtu_bytes}, and save it.",
            )
        rate_gbit = (interface.speed_mbit or 0) / 1000
        if rating.rate_gbit and not node.ports and 0 < rate_gbit < rating.rate_gbit:
            yield Finding(
                code=Code.LINK_RATE_LOW,
                severity=Severity.WARNING,
                subject=interface.name,
                summary=f"{rate_gbit:g} Gb/s, while it is rated for {rating.rate_gbit:g}.",
                evidence=(f"Speed: {interface.speed_mbit}Mb/s",),
                next_step="Reseat or replace the cable, and check the switch port's speed.",
            )


def _compute_interfaces(node: NodeFacts) -> list[Interface]:
    """Those of the compute ports, or else the fastest that have an address."""
    if node.ports:
        names = {node.port_interfaces.get(port.name) for port in compute_ports(node.ports) if port.is_up}
        return [interface for interface in node.interfaces if interface.name in names]
    live = [i for i in node.interfaces if i.addressed and not i.is_down and not i.is_plumbing]
    fastest = max((interface.speed_mbit or 0 for interface in live), default=0)
    return [interface for interface in live if (interface.speed_mbit or 0) == fastest]


def retransmits(node: NodeFacts, past: NodeFacts | None) -> Iterator[Finding]:
    """A sender resends what anyone on the way has lost, so this alone accuses no node."""
    for finding in judge_tcp(node.tcp, past.tcp if past else None) if node.tcp else ():
        yield replace(finding, severity=Severity.INFO)


def compare(nodes: Sequence[NodeFacts]) -> Iterator[Finding]:
    """Among nodes of one type. An MTU is judged here only where no subnet says who must share it."""
    shared = {(host, name) for members in _subnets(nodes) for host, name in members}
    for finding in compare_interfaces({node.host: node.interfaces for node in nodes}):
        if finding.code != Code.MTU_MISMATCH or (finding.host, finding.subject) not in shared:
            yield finding


def compare_subnets(nodes: Sequence[NodeFacts]) -> Iterator[Finding]:
    """All on one subnet must agree on the MTU, whatever their type and their interface's name."""
    for members in _subnets(nodes):
        alike = {
            f"{host} {name}": [Interface(name="subnet", mtu_bytes=mtu)]
            for (host, name), mtu in members.items()
        }
        for finding in compare_interfaces(alike):
            host, _, name = (finding.host or "").rpartition(" ")
            yield replace(finding, host=host, subject=name)


def _subnets(nodes: Sequence[NodeFacts]) -> list[dict[tuple[str, str], int]]:
    """For each subnet that several hosts are on: (host, interface) -> MTU."""
    subnets: dict[str, dict[tuple[str, str], int]] = {}
    for node in nodes:
        for address in node.addresses:
            if not Interface(name=address.interface).is_plumbing:
                subnets.setdefault(address.subnet, {})[node.host, address.interface] = address.mtu_bytes
    return [members for members in subnets.values() if len({host for host, _ in members}) > 1]
