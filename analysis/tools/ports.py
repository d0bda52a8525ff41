"""An InfiniBand or RoCE port, from ibstat, ibstatus, ibv_devinfo or sysfs, and its rules."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ..findings import Finding, Severity
from .codes import Code
from .peers import across_hosts, grouped, odd_ones, usual_high
from .values import counted, decimal

FULL_WIDTH = 4  # lanes in a cable; 2X is a split cable by design (HDR100, NDR200), 1X a fault
RAILS = 8  # the usual full set of compute ports, one for each GPU
NO_LID = 0xFFFF
UNTRAINED_GBIT = 10  # 4X SDR, where an InfiniBand link lands when it cannot train at any modern speed

_STATES = {"active": "active", "activedefer": "active", "down": "down", "init": "init"}
_STATES |= {"initializing": "init", "initialize": "init", "armed": "armed"}
_WIDTH = re.compile(r"\b([0-9]{1,2})X\b")
_RECABLE = "Reseat or replace the cable, and check that the switch port is enabled."
_RESEAT = "Reseat or replace the cable, check the switch port's speed setting, then compare again."


@dataclass(frozen=True, kw_only=True)
class Port:
    device: str
    number: int = 1
    state: str | None = None  # active, down, init or armed
    physical_state: str | None = None  # linkup, polling, disabled, ...
    rate_gbit: float | None = None
    width: int | None = None
    link_layer: str | None = None  # infiniband or ethernet
    adapter: str | None = None
    firmware: str | None = None
    active_mtu_bytes: int | None = None
    lid: int | None = None  # given by the subnet manager, so a port that has one has been up

    @property
    def name(self) -> str:
        return f"{self.device} port {self.number}"

    @property
    def is_up(self) -> bool:
        return self.state == "active"


def read_port(
    device: str,
    number: int,
    *,
    state: str | None = None,
    physical_state: str | None = None,
    rate: str | None = None,
    link_layer: str | None = None,
    adapter: str | None = None,
    firmware: str | None = None,
    lid: str | None = None,
) -> Port:
    """Takes each field in the spelling of any source: `Active`, `4: ACTIVE`, `PORT_ACTIVE (4)`."""
    width = _WIDTH.search(rate or "")
    layer = _word(link_layer)
    return Port(
        device=device,
        number=number,
        state=_STATES.get(_word(state).removeprefix("port")),
        physical_state=_word(physical_state) or None,
        rate_gbit=decimal(rate) or None,
        width=int(width[1]) if width else None,
        link_layer={"ib": "infiniband", "infiniband": "infiniband", "ethernet": "ethernet"}.get(layer),
        adapter=(adapter or "").strip() or None,
        firmware=(firmware or "").strip() or None,
        lid=_lid(lid),
    )


def _lid(text: str | None) -> int | None:
    number = re.fullmatch(r"0x[0-9a-fA-F]{1,4}|[1-9][0-9]{0,4}", (text or "").strip())
    return int(number[0], 0) if number and 0 < int(number[0], 0) < NO_LID else None


def _word(text: str | None) -> str:
    return re.sub("[^a-z]", "", (text or "").lower())


def compute_ports(ports: Sequence[Port]) -> list[Port]:
    """The ports that carry collectives: the kind of adapter with the most bandwidth that is up."""
    kinds = _kinds(ports)
    busiest = max(kinds, key=lambda kind: (_bandwidth(kind), len(kind)), default=[])
    # When a whole fabric is down, the management port beside it must not pass for it.
    for kind in kinds:
        is_fabric = len(kind) >= (RAILS / 2 if kind[0].link_layer == "infiniband" else RAILS)
        if is_fabric and len(kind) > len(busiest) and not _bandwidth(kind):
            return kind
    return busiest


def _kinds(ports: Sequence[Port]) -> list[list[Port]]:
    """A management or storage NIC is another model, runs another link layer, or is bonded."""
    # Cut-off text can lack a port's link layer; it is then taken to be that of its model.
    layers = {port.adapter: port.link_layer for port in ports if port.link_layer}
    kinds = grouped(ports, lambda p: (p.adapter, p.link_layer or layers.get(p.adapter), "bond" in p.device))
    return list(kinds.values())


def _bandwidth(ports: Sequence[Port]) -> float:
    return sum(port.rate_gbit or 1 for port in ports if port.is_up)


def judge_ports(ports: Sequence[Port], rated_gbit: float | None = None) -> Iterator[Finding]:
    """`rated_gbit` is what the compute ports should run at, where that is declared."""
    compute = compute_ports(ports)
    for kind in _kinds(ports):
        carries_jobs = kind[0] is compute[0]
        yield from not_active(kind, carries_jobs)
        yield from too_slow(kind, carries_jobs, rated_gbit if carries_jobs else None)
    yield from mixed_mtu(compute)


def not_active(kind: Sequence[Port], carries_jobs: bool) -> Iterator[Finding]:
    """A port that is down looks like one never cabled: its neighbours tell which it is."""
    up = [port for port in kind if port.is_up]
    idle = [port for port in kind if port.state and not port.is_up]
    spare = {port for port in (_spares(up, idle) if carries_jobs else idle) if port.lid is None}
    for port in idle:
        step = _RECABLE
        if port.state != "down":
            severity = Severity.CRITICAL if carries_jobs else Severity.WARNING
            summary = "The link is up, but no subnet manager has activated the port."
            step = "Check with sminfo that a subnet manager runs on this fabric and reaches the port."
        elif port in spare:
            severity, summary = Severity.INFO, "Down, and looks like a spare port that was never cabled."
            step = "Nothing, unless this port should carry traffic."
        else:
            severity = Severity.CRITICAL if carries_jobs else Severity.WARNING
            others = f"while {counted(len(up), 'port')} of its kind {'is' if len(up) == 1 else 'are'} up"
            summary = f"Down, {others}." if up else "Down, and no other port of its kind is up."
        yield _finding(port, Code.PORT_DOWN, severity, summary, step, _state_evidence(port))


def _spares(up: Sequence[Port], idle: Sequence[Port]) -> set[Port]:
    """Ports beyond a full set of rails, and the second port of cards that are cabled on one side."""
    if not up:
        return set()
    top_gbit = max(port.rate_gbit or 0 for port in up)
    rails = sum((port.rate_gbit or 0) == top_gbit for port in up)
    if rails == RAILS or (rails > RAILS and rails + len(idle) < 2 * RAILS):
        return set(idle)
    numbers_up = {port.number for port in up}
    spare = {port for port in idle if port.number not in numbers_up}
    rest = [port for port in idle if port not in spare]
    # mlx5 shows each port of a card as a device of its own, numbered in pairs.
    sides_up, sides_idle = ({_device_number(port) % 2 for port in group} for group in (up, rest))
    one_sided = len(rest) == len(up) and not sides_up & sides_idle
    # One pair is no pattern. There, a port that polls has a cable in it.
    if one_sided and (len(rest) > 1 or rest[0].physical_state == "disabled"):
        spare.update(rest)
    return spare


def _device_number(port: Port) -> int:
    return int(port.device[len(port.device.rstrip("0123456789")) :][-6:] or 0)


def _state_evidence(port: Port) -> list[str]:
    physical = [f"Physical state: {port.physical_state}"] if port.physical_state else []
    return [f"State: {port.state}", *physical]


def too_slow(kind: Sequence[Port], carries_jobs: bool, rated_gbit: float | None) -> Iterator[Finding]:
    """One slow link sets the pace of every collective that crosses it."""
    rates = {port: port.rate_gbit for port in kind if port.is_up and port.rate_gbit}
    counts = Counter(rates.values())
    # A compute fabric has at least as many ports as a storage fabric, and faster ones.
    usual_gbit = usual_high(rates.values())
    for port, rate_gbit in rates.items():
        severity, step = Severity.WARNING, _RESEAT
        if rate_gbit < usual_gbit:
            peers = counts[usual_gbit]
            those = "its peer runs" if peers == 1 else f"its {peers} peers run"
            summary = f"{rate_gbit:g} Gb/s, while {those} at {usual_gbit:g}."
            if not carries_jobs or _second_fabric(port, counts[rate_gbit], peers, usual_gbit):
                severity = Severity.INFO
                step = "Nothing if this is a storage or management port. Otherwise reseat its cable."
        elif rated_gbit and rate_gbit < rated_gbit:
            summary = f"{rate_gbit:g} Gb/s, while it is rated for {rated_gbit:g}."
        elif port.link_layer == "infiniband" and (port.width == 1 or _untrained(port, rate_gbit)):
            lanes = f" on 1 lane of {FULL_WIDTH}" if port.width == 1 else ""
            summary = f"{rate_gbit:g} Gb/s{lanes}: the link did not train at its full rate."
        else:
            continue
        evidence = [f"Rate: {rate_gbit:g}", *([f"Width: {port.width}X"] if port.width else [])]
        yield _finding(port, Code.LINK_RATE_LOW, severity, summary, step, evidence)


def _untrained(port: Port, rate_gbit: float) -> bool:
    return rate_gbit <= UNTRAINED_GBIT and port.device.startswith(("mlx5", "ibp"))


def _second_fabric(port: Port, alike: int, peers: int, usual_gbit: float) -> bool:
    """GPU nodes have 4, 8 or 16 rails. Where those are all at full rate, a slower port is an extra."""
    complete = peers in (8, 16) or (peers == 4 and alike in (1, 2))
    if port.adapter is None and port.link_layer == "ethernet" and usual_gbit >= 4 * (port.rate_gbit or 0):
        return complete or alike > 1 or peers in (1, 2)
    return complete and port.width != 1


def mixed_mtu(compute: Sequence[Port]) -> Iterator[Finding]:
    mtus = {port: port.active_mtu_bytes for port in compute if port.is_up and port.active_mtu_bytes}
    usual_gbit = usual_high(port.rate_gbit or 0 for port in mtus)
    mtus = {port: mtu for port, mtu in mtus.items() if (port.rate_gbit or 0) == usual_gbit}
    usual = usual_high(mtus.values())
    for port, mtu in mtus.items():
        if mtu != usual:
            yield _mtu_finding(port, f"Its MTU is {mtu}, while its peers use {usual:g}.")


def _mtu_finding(port: Port, summary: str) -> Finding:
    step = "Set one MTU along the whole path. On RoCE, 4096 needs an interface MTU of 4200 or more."
    evidence = [f"active_mtu: {port.active_mtu_bytes}"]
    return _finding(port, Code.MTU_MISMATCH, Severity.WARNING, summary, step, evidence)


def compare_ports(by_host: Mapping[str, Sequence[Port]]) -> Iterator[Finding]:
    """The same port on other hosts settles what one host cannot: spare or broken, storage or slow."""
    compute = {port for ports in by_host.values() for port in compute_ports(ports)}
    for copies in across_hosts(by_host, lambda port: (port.name, port.adapter, port.link_layer)):
        up = {host: port for host, port in copies.items() if port.is_up}
        usual_gbit = usual_high(port.rate_gbit for port in up.values() if port.rate_gbit)
        usual_mtu, odd_mtu = odd_ones({h: p.active_mtu_bytes for h, p in up.items() if p.active_mtu_bytes})
        for host, port in copies.items():
            if port.state == "down" and len(up) > len(copies) / 2:
                severity = Severity.CRITICAL if port in compute else Severity.WARNING
                summary = f"Down, while it is up on {counted(len(up), 'other host')}."
                found = _finding(port, Code.PORT_DOWN, severity, summary, _RECABLE, _state_evidence(port))
                yield replace(found, host=host)
            elif port.is_up and port.rate_gbit and port.rate_gbit < usual_gbit:
                summary = f"{port.rate_gbit:g} Gb/s, while it runs at {usual_gbit:g} on other hosts."
                evidence = [f"Rate: {port.rate_gbit:g}"]
                found = _finding(port, Code.LINK_RATE_LOW, Severity.WARNING, summary, _RESEAT, evidence)
                yield replace(found, host=host)
        for host in odd_mtu:
            summary = f"Its MTU is {up[host].active_mtu_bytes}, while other hosts use {usual_mtu}."
            yield replace(_mtu_finding(up[host], summary), host=host)


def _finding(
    port: Port, code: Code, severity: Severity, summary: str, step: str, evidence: Sequence[str]
) -> Finding:
    return Finding(
        code=code,
        severity=severity,
        subject=port.name,
        summary=summary,
        evidence=tuple(evidence),
        next_step=step,
    )
