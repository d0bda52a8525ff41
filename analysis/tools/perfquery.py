"""perfquery, plain or `-x`, in old and new spellings. Rules are in counters.py."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..errors import InputError
from ..findings import Finding
from .counters import PortCounters, judge_counters
from .tool import Tool
from .values import counted, lines_of

SYSFS_NAMES = {
    "symbol_error": ("SymbolErrorCounter", "SymbolErrors"),
    "link_error_recovery": ("LinkErrorRecoveryCounter", "LinkRecovers"),
    "link_downed": ("LinkDownedCounter", "LinkDowned"),
    "port_rcv_errors": ("PortRcvErrors", "RcvErrors"),
    "port_rcv_remote_physical_errors": ("PortRcvRemotePhysicalErrors", "RcvRemotePhysErrors"),
    "port_xmit_discards": ("PortXmitDiscards", "XmtDiscards"),
    "local_link_integrity_errors": ("LocalLinkIntegrityErrors", "LinkIntegrityErrors"),
    "excessive_buffer_overrun_errors": ("ExcessiveBufferOverrunErrors", "ExcBufOverrunErrors"),
    "VL15_dropped": ("VL15Dropped",),
    "port_xmit_data": ("PortXmitData", "XmtData"),
    "port_rcv_data": ("PortRcvData", "RcvData"),
    "port_xmit_packets": ("PortXmitPkts", "XmtPkts"),
    "port_rcv_packets": ("PortRcvPkts", "RcvPkts"),
    "port_xmit_wait": ("PortXmitWait", "XmtWait"),
}

_NAMES = {printed: name for name, spellings in SYSFS_NAMES.items() for printed in spellings}
_HEADING = re.compile(r"# Port (?:extended )?counters: (.{1,80}? port [0-9]{1,3})")
_COUNTER = re.compile(rf"({'|'.join(_NAMES)}):[.\u2026 ]*([0-9]{{1,20}})\b")


@dataclass(frozen=True, kw_only=True)
class Perfquery:
    ports: tuple[PortCounters, ...]
    earlier: tuple[PortCounters, ...] = ()  # where the text holds two readings of a port


def parse(text: str) -> Perfquery:
    first: dict[str, dict[str, int]] = {}
    last: dict[str, dict[str, int]] = {}
    reread: dict[str, None] = {}
    port = "port"
    for line in lines_of(text):
        if heading := _HEADING.match(line):
            port = heading[1]
        elif counter := _COUNTER.match(line):
            name, count = _NAMES[counter[1]], int(counter[2])
            if name == "symbol_error" and name in last.get(port, {}):
                reread[port] = None
            first.setdefault(port, {}).setdefault(name, count)
            last.setdefault(port, {})[name] = count
    if not last:
        raise InputError("the perfquery output ends before its first counter")
    return Perfquery(
        ports=tuple(PortCounters(port=port, values=values) for port, values in last.items()),
        earlier=tuple(PortCounters(port=port, values=first[port]) for port in reread),
    )


def judge(query: Perfquery) -> Iterator[Finding]:
    earlier = {counters.port: counters for counters in query.earlier}
    for counters in query.ports:
        yield from judge_counters(counters, earlier.get(counters.port))


def gaps(query: Perfquery) -> Iterator[str]:
    if not all("link_downed" in counters.values for counters in query.ports):
        yield "the error counters are missing, and were not checked; perfquery without -x has them"
    elif not query.earlier:
        yield "one reading shows totals, not growth; paste two, some minutes apart, to see growth"


TOOL = Tool(
    name="perfquery",
    command="perfquery; sleep 600; perfquery",
    signature=re.compile(f"{_HEADING.pattern}|{_COUNTER.pattern}"),
    parse=parse,
    judge=judge,
    describe=lambda query: counted(len(query.ports), "port") + (", read twice" if query.earlier else ""),
    gaps=gaps,
)
