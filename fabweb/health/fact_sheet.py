"""A node's facts as the tables of its page."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from analysis.health.facts import NodeFacts
from analysis.tools.counters import ERROR_GROWTH
from analysis.tools.pcie import PcieLink

UNKNOWN = "\N{EN DASH}"
GIB = 2**30
MAX_ROWS = 64
Cell = str | float | None


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class FactSheet:
    lists: dict[str, list[tuple[str, str]]]
    tables: list[Table]


def fact_sheet(facts: NodeFacts) -> FactSheet:
    lists = {"Host": _host(facts), "Reach and software": _reach(facts) | facts.versions}
    tables = (_gpus, _ports, _flow_control, _interfaces, _paths, _processes, _mounts, _raid)
    return FactSheet(
        {title: [(name, _text(value)) for name, value in items.items()] for title, items in lists.items()},
        [table for make in tables if (table := make(facts)).rows],
    )


def _text(value: Cell) -> str:
    if value is None or value == "":
        return UNKNOWN
    return value if isinstance(value, str) else f"{value:,}"


def _in(value: float | None, unit: str, scale: float = 1, digits: int = 0) -> str | None:
    return None if value is None else f"{value / scale:,.{digits}f} {unit}".replace(" %", "%")


def _of(part: float | None, whole: float | None, unit: str, scale: float = 1) -> str | None:
    return (
        _in(part, unit, scale)
        if part is None or not whole
        else f"{part / scale:,.0f} of {_in(whole, unit, scale)}"
    )


def _sum(*counts: int | None) -> int | None:
    return None if all(count is None for count in counts) else sum(count or 0 for count in counts)


def _table(title: str, rows: Iterable[dict[str, Cell]]) -> Table:
    """A column in which nothing is known is left out."""
    listed = list(rows)[:MAX_ROWS]
    columns = [name for name in (listed[0] if listed else ()) if any(row[name] is not None for row in listed)]
    return Table(title, columns, [[_text(row[name]) for name in columns] for row in listed])


def _host(facts: NodeFacts) -> dict[str, Cell]:
    system = facts.system
    pressure = ", ".join(f"{name} {share:.0f}%" for name, share in system.pressure_percent.items())
    return {
        "Name": system.hostname,
        "Up for": _in(system.uptime_s, "hours", 3600, 1),
        "CPUs": system.cpu_count,
        "NUMA nodes": system.numa_nodes,
        "Load": system.load,
        "Pressure": pressure,
        "Governor": system.governor,
        "Memory free": _of(system.available_bytes, system.memory_bytes, "GiB", GIB),
        "Swap used": _in(system.swap_used_bytes, "GiB", GIB, 1),
        "Memlock limit": "Unlimited"
        if system.memlock_bytes == -1
        else _in(system.memlock_bytes, "KiB", 1024),
    }


def _reach(facts: NodeFacts) -> dict[str, Cell]:
    reach, tcp = facts.reach, facts.tcp
    offset = _in(reach.clock_offset_ms, "ms", digits=1)
    return {
        "TCP round trip": _in(facts.tcp_rtt_ms, "ms", digits=2),
        "Session set-up": _in(reach.setup_ms, "ms"),
        "Clock offset": offset and f"{offset} ± {reach.clock_error_ms or 0:.1f}",
        "TCP connections": ", ".join(f"{count:,} {state}" for state, count in facts.connections.items()),
        "TCP resent": _of(tcp.segments_retransmitted, tcp.segments_sent, "segments") if tcp else None,
        "Routes": "; ".join(facts.routes[:8]),
    }


def _link(link: PcieLink) -> str | None:
    return f"Gen {link.generation} x{link.width}" if link.generation and link.width else None


def _gpus(facts: NodeFacts) -> Table:
    links = {gpu.index: len(gpu.speeds_gb_s) for gpu in facts.nvlinks.gpus} if facts.nvlinks else {}
    rows: Iterable[dict[str, Cell]] = (
        {
            "GPU": gpu.index,
            "Model": gpu.model,
            "Bus": gpu.bus_id,
            "Use": _in(gpu.utilisation_percent, "%"),
            "Heat": _in(gpu.temperature_c, "°C"),
            "Clock": _of(gpu.sm_clock_mhz, gpu.max_sm_clock_mhz, "MHz"),
            "Power": _of(gpu.power_w, gpu.power_limit_w, "W"),
            "PCIe": _link(gpu.link),
            "NVLinks": links.get(gpu.index),
            "ECC errors": _sum(gpu.memory.corrected, gpu.memory.uncorrected),
            "Clock limits": ", ".join(gpu.clock_reasons or ()) or None,
            "Processes": len(gpu.processes),
        }
        for gpu in (facts.gpus.gpus if facts.gpus else ())
    )
    return _table("GPUs", rows)


def _ports(facts: NodeFacts) -> Table:
    counters = {counters.port: counters.values for counters in facts.counters}
    rows: Iterable[dict[str, Cell]] = (
        {
            "Port": port.name,
            "State": port.state,
            "Rate": _in(port.rate_gbit, "Gb/s") if port.is_up else None,
            "Lanes": port.width,
            "Link layer": port.link_layer,
            "Interface": facts.port_interfaces.get(port.name),
            "MTU": port.active_mtu_bytes,
            "Firmware": port.firmware,
            "Errors": _sum(*map(counters.get(port.name, {}).get, ERROR_GROWTH)),
            "Went down": counters.get(port.name, {}).get("link_downed"),
            "Discards": counters.get(port.name, {}).get("port_xmit_discards"),
        }
        for port in facts.ports
    )
    return _table("InfiniBand and RoCE ports", rows)


def _flow_control(facts: NodeFacts) -> Table:
    qos = {entry.interface: entry for entry in facts.qos.interfaces} if facts.qos else {}
    nics = {nic.interface.name: nic for nic in facts.ethtool.nics} if facts.ethtool else {}
    rows: list[dict[str, Cell]] = []
    for name in sorted({*qos, *nics, *facts.ecn}):
        statistics = nics[name].statistics if name in nics else {}
        pauses = (count for key, count in statistics.items() if key.endswith(("_pause", "_pause_ctrl_phy")))
        switched = {True: "on", False: "off", None: None}
        rows.append(
            {
                "Interface": name,
                "PFC priorities": (", ".join(map(str, qos[name].pfc_priorities)) or "none")
                if name in qos
                else None,
                "Trust": qos[name].trust if name in qos else None,
                "ECN": switched[facts.ecn.get(name)],
                "Global pause": switched[nics[name].pause_rx] if name in nics else None,
                "Pause frames": _sum(*pauses),
            }
        )
    return _table("Flow control, on the host's side", rows)


def _interfaces(facts: NodeFacts) -> Table:
    addresses = {address.interface: address.address for address in facts.addresses}
    rows: Iterable[dict[str, Cell]] = (
        {
            "Interface": interface.name,
            "State": interface.state,
            "Address": addresses.get(interface.name),
            "Speed": f"{interface.speed_mbit / 1000:g} Gb/s" if interface.speed_mbit else None,
            "MTU": str(interface.mtu_bytes or ""),
            "Packets": _sum(interface.rx_packets, interface.tx_packets),
            "Errors": _sum(interface.rx_errors, interface.tx_errors),
            "Drops": _sum(interface.rx_dropped, interface.tx_dropped),
        }
        for interface in facts.interfaces
        if not interface.is_plumbing
    )
    return _table("Interfaces", rows)


def _paths(facts: NodeFacts) -> Table:
    rows: Iterable[dict[str, Cell]] = (
        {
            "From": path.source,
            "To": path.target,
            "Answered": f"{path.received} of {path.sent}",
            "Round trip": _in(path.rtt_ms, "ms", digits=2),
            "Largest packet through": _of(path.passed_mtu_bytes, path.tried_mtu_bytes, "bytes"),
        }
        for path in facts.paths
    )
    return _table("Pings that it sent", rows)


def _processes(facts: NodeFacts) -> Table:
    rows: Iterable[dict[str, Cell]] = (
        {
            "Process": f"{process.name} ({process.pid})",
            "User": process.user,
            "In a job": "yes" if process.is_job else "no",
            "CPU": f"{process.cores:.0%}",
            "Waiting for a core": f"{process.waiting:.0%}",
            "Cores": process.cpus,
            "Disk I/O": _in(process.io_bytes_s, "MB/s", 1e6, 1),
        }
        for process in (facts.activity.processes[:16] if facts.activity else ())
    )
    return _table("Busy processes", rows)


def _mounts(facts: NodeFacts) -> Table:
    rows: Iterable[dict[str, Cell]] = (
        {
            "Mount": mount.path,
            "Kind": mount.kind + ("" if mount.writable else ", read-only"),
            "Source": mount.source,
            "Free": "no answer"
            if mount.hung
            else mount.error or _of(mount.free_bytes, mount.size_bytes, "GB", 1e9),
            "Inodes free": f"{(mount.free_inodes or 0) / mount.inodes:.0%}" if mount.inodes else None,
        }
        for mount in facts.mounts
    )
    return _table("Mounts", rows)


def _raid(facts: NodeFacts) -> Table:
    rows: Iterable[dict[str, Cell]] = (
        {
            "Array": array.name,
            "Level": array.level,
            "State": array.state,
            "Working": _of(array.working_disks, array.disks, "disks"),
            "Activity": array.activity,
        }
        for array in (facts.raid.arrays if facts.raid else ())
    )
    return _table("RAID", rows)
