"""InfiniBand and RoCE ports and their counters."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..findings import Finding, Severity
from ..tools.codes import Code
from ..tools.counters import PortCounters, judge_counters
from ..tools.ports import Port, compute_ports, judge_ports, read_port
from ..tools.registry import TOOLS
from ..tools.values import counted, integer
from .facts import NodeFacts
from .rating import Rating
from .raw import CheckOutput, by_folder, under

_COMMANDS = {"ibstat": "ibstat", "ibstatus": "ibstatus", "ibv_devinfo": "ibv-devinfo"}


def read(check: CheckOutput) -> dict[str, Any]:
    devices = check.folders("/sys/class/infiniband")
    if not devices:
        command, text = next(iter(check.outputs.items()))
        return {"ports": TOOLS[_COMMANDS[command]].parse(text).ports}
    devinfo = check.text("ibv_devinfo")
    listed = TOOLS["ibv-devinfo"].parse(devinfo).ports if "hca_id" in devinfo else ()
    mtus = {port.name: port.active_mtu_bytes for port in listed}
    ports, counters, interfaces = [], [], {}
    for device, files in devices.items():
        for number, values in by_folder(under(files, "ports/")).items():
            port = _port(device, int(number), files, values)
            ports.append(replace(port, active_mtu_bytes=mtus.get(port.name)))
            texts = under(values, "counters/") | under(values, "hw_counters/")
            counts = {name: count for name, text in texts.items() if (count := integer(text)) is not None}
            counters += [PortCounters(port=port.name, values=counts)] if counts else []
            names = sorted(under(files, "device/net/"))[port.number - 1 :]
            if name := values.get("gid_attrs/ndevs/0") or next(iter(names), None):
                interfaces[port.name] = name
    return {"ports": tuple(ports), "counters": tuple(counters), "port_interfaces": interfaces}


def _port(device: str, number: int, device_files: dict[str, str], files: dict[str, str]) -> Port:
    return read_port(
        device,
        number,
        state=files.get("state"),
        physical_state=files.get("phys_state"),
        rate=files.get("rate"),
        link_layer=files.get("link_layer"),
        lid=files.get("lid"),
        adapter=device_files.get("hca_type"),
        firmware=device_files.get("fw_ver"),
    )


def judge(node: NodeFacts, rating: Rating, past: NodeFacts | None) -> Iterator[Finding]:
    yield from judge_ports(node.ports, rating.rate_gbit)
    yield from fewer_than_rated(node, rating)
    earlier = {counters.port: counters for counters in past.counters} if past else {}
    elapsed_s = node.probed_at - past.probed_at if past else None
    for counters in node.counters:
        yield from judge_counters(counters, earlier.get(counters.port), elapsed_s)


def fewer_than_rated(node: NodeFacts, rating: Rating) -> Iterator[Finding]:
    up = [port for port in compute_ports(node.ports) if port.is_up]
    count = len(up) if node.ports else len(node.rail_rates_gbit)
    if rating.ports and "rdma" in node.checked and count < rating.ports:
        yield Finding(
            code=Code.PORT_DOWN,
            severity=Severity.CRITICAL,
            subject="compute ports",
            summary=f"{counted(count, 'compute port')} up, while {rating.name} has {rating.ports}.",
            evidence=tuple(f"{port.name}: {port.state}" for port in node.ports)
            or ("No RDMA device was found.",),
            next_step="Look for a port that is down, an adapter missing from lspci, or a driver not loaded.",
        )
