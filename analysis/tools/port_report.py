"""What ibstat, ibstatus and ibv_devinfo have in common: each is a list of ports."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from ..errors import InputError
from ..findings import Finding, Severity
from .codes import Code
from .ports import Port, compare_ports, judge_ports
from .tool import Tool, split_at_repeats
from .values import counted, lines_of, quoted

COMPLAINT = re.compile(
    r"(?:ibpanic|ibwarn): .{0,60}IB device '(\w{1,30})' failed|Failed to (?:open|query) device ?(\w{0,30})"
    r"|No IB devices found"
)


@dataclass(frozen=True, kw_only=True)
class PortReport:
    ports: tuple[Port, ...]
    complaints: tuple[str, ...] = ()  # about devices that the tool could not read


def report_of(ports: Iterable[Port], text: str) -> PortReport:
    listed = tuple(ports)
    complaints = tuple(dict.fromkeys(quoted(line) for line in lines_of(text) if COMPLAINT.match(line)))
    if not complaints and not any(port.state for port in listed):
        raise InputError("the output ends before the state of its first port")
    return PortReport(ports=listed, complaints=complaints)


def judge(report: PortReport) -> Iterator[Finding]:
    yield from judge_ports(report.ports)
    for line in report.complaints:
        named = COMPLAINT.match(line)
        # Containers often see a device's name but not the device.
        yield Finding(
            code=Code.NIC_FAULT,
            severity=Severity.INFO if report.ports else Severity.WARNING,
            subject=(named and (named[1] or named[2])) or "RDMA devices",
            summary="The tool could not read this device."
            if report.ports
            else "No RDMA device could be read.",
            evidence=(line,),
            next_step="Run it on the host, outside any container. If it fails there, look for mlx5 in dmesg.",
        )


def compare(by_host: Mapping[str, PortReport]) -> Iterator[Finding]:
    return compare_ports({host: report.ports for host, report in by_host.items()})


def describe(report: PortReport) -> str:
    return f"{counted(len(report.ports), 'port')}, {sum(port.is_up for port in report.ports)} active"


def gaps(report: PortReport) -> Iterator[str]:
    if report.ports and report.complaints:
        yield "the tool stopped at a device that it could not read; any later ports were not checked"
    if unknown := [port.name for port in report.ports if port.state is None]:
        yield f"the text ends before the state of {unknown[0]}"
    if unrated := [port.name for port in report.ports if port.is_up and port.rate_gbit is None]:
        yield f"the rate of {counted(len(unrated), 'port')} is not shown, and was not checked"


def port_tool(
    name: str, command: str, signature: str, parse: Callable[[str], PortReport]
) -> Tool[PortReport]:
    return Tool(
        name=name,
        command=command,
        signature=re.compile(signature),
        parse=parse,
        judge=judge,
        describe=describe,
        compare=compare,
        gaps=gaps,
        runs=split_at_repeats(re.compile(signature)),
    )
