"""`mlnx_qos -i IFACE`: priority flow control (PFC) on a RoCE port."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from ..errors import InputError
from ..findings import Finding, Severity
from .codes import Code
from .peers import across_hosts, odd_ones
from .tool import Tool
from .values import counted, lines_of

_COMMAND = re.compile(r"\$ .*\bmlnx_qos .*(?:-i ?|--interface[= ])([\w.-]{1,30})")
_TRUST = re.compile(r"Priority trust state: (pcp|dscp)")
_ENABLED = re.compile(r"(?:PFC configuration:\s+)?enabled((?:\s+[01]){8})")
_SWITCHES = "The switches were not seen: they need the same priority."


@dataclass(frozen=True, kw_only=True)
class Qos:
    interface: str
    trust: str | None = None  # pcp or dscp
    pfc_priorities: tuple[int, ...] = ()

    @property
    def evidence(self) -> tuple[str, ...]:
        enabled = " ".join(str(int(priority in self.pfc_priorities)) for priority in range(8))
        return (f"PFC enabled: {enabled}", *([f"Priority trust state: {self.trust}"] if self.trust else []))


@dataclass(frozen=True, kw_only=True)
class QosReport:
    interfaces: tuple[Qos, ...]


def parse(text: str, interface: str = "interface") -> QosReport:
    found: dict[str, Qos] = {}
    trust = None
    for line in lines_of(text):
        if command := _COMMAND.match(line):
            interface = command[1]
        elif trusted := _TRUST.match(line):
            trust = trusted[1]
        elif enabled := _ENABLED.match(line):
            name = f"{interface} #{len(found) + 1}" if interface in found else interface
            priorities = tuple(priority for priority, bit in enumerate(enabled[1].split()) if bit == "1")
            found[name], trust = Qos(interface=name, trust=trust, pfc_priorities=priorities), None
    if not found:
        raise InputError("the mlnx_qos output ends before its PFC configuration")
    return QosReport(interfaces=tuple(found.values()))


def judge(report: QosReport) -> Iterator[Finding]:
    for qos in report.interfaces:
        if not qos.pfc_priorities:
            summary = "PFC is off on every priority, so congestion drops RoCE packets."
            step = "Unless the fabric is lossy by design, enable it: mlnx_qos -i IFACE --pfc 0,0,0,1,0,0,0,0."
            yield _finding(qos, summary, step)


def compare(by_host: Mapping[str, QosReport]) -> Iterator[Finding]:
    """Traffic is lossless only on a priority that both ends pause, and mark alike."""
    for copies in across_hosts({h: r.interfaces for h, r in by_host.items()}, lambda qos: qos.interface):
        usual, odd = odd_ones({host: qos.evidence for host, qos in copies.items() if qos.pfc_priorities})
        for host in odd:
            summary = f"Its flow control differs from other hosts', which have {'; '.join(usual or ())}."
            yield replace(_finding(copies[host], summary, "Give it the same settings."), host=host)


def _finding(qos: Qos, summary: str, step: str) -> Finding:
    return Finding(
        code=Code.FLOW_CONTROL_OFF,
        severity=Severity.WARNING,
        subject=qos.interface,
        summary=summary,
        evidence=qos.evidence,
        next_step=f"{step} {_SWITCHES}",
    )


TOOL = Tool(
    name="mlnx-qos",
    command="mlnx_qos -i IFACE",
    signature=re.compile(r"DCBX mode:|Priority trust state:|PFC configuration:"),
    parse=parse,
    judge=judge,
    describe=lambda report: counted(len(report.interfaces), "interface"),
    compare=compare,
    gaps=lambda report: ("only the host's side of flow control is shown; the switches were not seen",),
)
