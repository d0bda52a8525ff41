"""The log of `NCCL_DEBUG=INFO`: which transport carries the data, and whether GPUDirect RDMA is on."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..errors import InputError
from ..findings import Finding, Severity
from .codes import Code
from .tool import Tool
from .values import counted, lines_of, quoted

SOCKET = "Socket"
MAX_RANKS_PER_NODE = 16  # more ranks than this must span nodes

_MARK = re.compile(r"NCCL (?:INFO|WARN) ")
_ORIGIN = re.compile(r"(?<![\w.-])([\w.-]{1,100}):([0-9]+):[0-9]+ \[[0-9]+\] ")
_NETWORK = re.compile(r"Using network (\S.{0,30})")
_OFFERED = re.compile(r"NET/(Socket|IB) ?: Using \[0\]")
_CHANNEL = re.compile(r"via NET/([^/]{1,30})/[0-9]")
_LOCAL_CHANNEL = re.compile(r"via (?:P2P|SHM|direct)")
_SIZE = re.compile(r"\bn[rR]anks ([0-9]{1,7})")
_RANK = re.compile(r"\brank ([0-9]{1,7}) n[rR]anks")
_NODES = re.compile(r"\bnNodes ([0-9]{1,7})")
_VERSION = re.compile(r"[NR]CCL version ?:? ([0-9][\w.+-]{0,30})")
_GDR_ON = re.compile(r"/GDRDMA|GPU Direct RDMA (?:\(\S+\) )?[Ee]nabled")
_GDR_OFF = re.compile(r"GPU Direct RDMA Disabled|use ring PXN [01] GDR 0")
_WHY_NOT_IB = re.compile(
    r"NET/IB ?: No device found|NCCL_IB_DISABLE set by environment to 1|libibverbs|NCCL_NET set"
)
_ERROR = re.compile(
    r"NCCL WARN .{0,60}?(?:Got completion|Got async (?:error )?event|ibv_\w{1,30} failed"
    r"|Cuda failure|Connection (?:refused|closed|reset|timed out)|[Cc]onnect to \S+ failed|Duplicate GPU"
    r"|No space left|No route to host)"
)
_HARMLESS_EVENT = re.compile(r"client reregistration|port active|GID table change")


@dataclass(frozen=True, kw_only=True)
class HostLog:
    host: str | None = None
    transport: str | None = None
    gdr: bool | None = None
    crosses_network: bool = False  # a channel was set up over the transport
    evidence: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class NcclLog:
    transport: str | None = None  # IB, Socket or a plugin's name; Socket if any host uses it
    gdr: bool | None = None
    version: str | None = None
    hosts: tuple[str, ...] = ()
    nodes: int | None = None
    ranks: int | None = None
    by_host: tuple[HostLog, ...] = ()

    @property
    def spans_nodes(self) -> bool | None:
        if self.nodes is not None:
            return self.nodes > 1
        crossed = any(host.crosses_network for host in self.by_host)
        return True if crossed or (self.ranks or 0) > MAX_RANKS_PER_NODE else None


def recognise(text: str) -> bool:
    return bool(_MARK.search(text))


def parse(text: str) -> NcclLog:
    by_host: dict[str | None, list[str]] = {}
    for host, message in _messages(text):
        by_host.setdefault(host, []).append(message)
    if not by_host:
        raise InputError("there is no NCCL INFO or NCCL WARN line")
    logs = tuple(_host_log(host, messages) for host, messages in by_host.items())
    # A message glued to other programs' output bears a false host name, which never picks a transport.
    hosts = tuple(log.host for log in logs if log.host and log.transport) or tuple(filter(None, by_host))[:1]
    transports = [log.transport for log in logs if log.transport]
    verdicts = [log.gdr for log in logs if log.gdr is not None]
    ranks = max(map(int, _SIZE.findall(text)), default=None)
    version = _VERSION.search(text)
    return NcclLog(
        transport=SOCKET if SOCKET in transports else next(iter(transports), None),
        gdr=all(verdicts) if verdicts else None,
        version=version[1] if version else None,
        hosts=hosts,
        nodes=_nodes(text, hosts, ranks),
        ranks=ranks,
        by_host=logs,
    )


def _messages(text: str) -> Iterator[tuple[str | None, str]]:
    """Ranks write at once, so one line can hold several messages, with nothing between them."""
    lines = list(filter(_MARK.search, lines_of(text)))
    if lines and text.endswith(lines[-1]) and _CHANNEL.search(lines[-1]) and "/GDRDMA" not in lines[-1]:
        lines[-1] = lines[-1] if SOCKET in lines[-1] else "NCCL INFO"  # a cut may have taken /GDRDMA away
    split = [_ORIGIN.split(line) for line in lines]  # before, then host, pid and message for each
    processes = {(host, pid) for parts in split for host, pid in zip(parts[1::3], parts[2::3], strict=True)}
    for parts in split:
        if len(parts) == 1:
            yield None, parts[0]
        for at in range(1, len(parts), 3):
            word, pid = parts[at : at + 2]
            cut = max(cut for cut in range(len(word)) if (word[cut:], pid) in processes)
            parts[at - 1], parts[at] = parts[at - 1] + word[:cut], word[cut:]
        yield from zip(parts[1::3], parts[3::3], strict=True)


def _nodes(text: str, hosts: Sequence[str], ranks: int | None) -> int | None:
    if stated := _NODES.findall(text):
        return max(map(int, stated))
    if len(hosts) > 1:
        return len(hosts)
    if ranks and hosts and len(set(_RANK.findall(text))) == ranks:
        return 1
    stays_local = _LOCAL_CHANNEL.search(text) and not _CHANNEL.search(text) and "Init COMPLETE" in text
    return 1 if stays_local and (ranks or 0) <= MAX_RANKS_PER_NODE / 2 else None


def _host_log(host: str | None, messages: list[str]) -> HostLog:
    def matching(pattern: re.Pattern[str]) -> list[re.Match[str]]:
        return [match for message in messages if (match := pattern.search(message))]

    channels, offered = matching(_CHANNEL), matching(_OFFERED)
    # Old versions list their sockets even when they use IB, which is then listed too.
    chosen = channels or matching(_NETWORK) or [match for match in offered if match[1] == "IB"] or offered
    names = [match[1].strip() for match in chosen]
    transport = SOCKET if any(name.startswith(SOCKET) for name in names) else next(iter(names), None)
    disabled = matching(_GDR_OFF)
    if channels:  # one direction without GPUDirect is normal: NCCL reads through the CPU on many boards
        gdr: bool | None = any("/GDRDMA" in match.string for match in channels)
    else:
        gdr = True if matching(_GDR_ON) else False if disabled else None
    reasons = matching(_WHY_NOT_IB) if transport == SOCKET else disabled
    errors = [match.string for match in matching(_ERROR) if not _HARMLESS_EVENT.search(match.string)]
    return HostLog(
        host=host,
        transport=transport,
        gdr=gdr,
        crosses_network=bool(channels),
        evidence=tuple(dict.fromkeys(_message(match.string) for match in (*reasons[:2], *chosen[:1]))),
        errors=tuple(dict.fromkeys(map(_message, errors)))[:4],
    )


def _message(line: str) -> str:
    return quoted(line[line.find("NCCL ") :] if "NCCL " in line else line)


def judge(log: NcclLog) -> Iterator[Finding]:
    for rule in (socket_fallback, gdr_off, errors):
        yield from rule(log)


def socket_fallback(log: NcclLog) -> Iterator[Finding]:
    """A job on one node needs no network, and every job uses sockets to bootstrap."""
    if log.spans_nodes is not False:
        summary = "NCCL sends its data between nodes over TCP sockets, not over InfiniBand or RoCE."
        if log.spans_nodes is None:
            summary = "NCCL chose TCP sockets. That is slow if the job spans nodes; this log does not say."
        step = "Check that ibv_devinfo works inside the job's container, and NCCL_IB_DISABLE and NCCL_IB_HCA."
        affected = [host for host in log.by_host if host.transport == SOCKET]
        yield from _findings(log, affected, Code.SOCKET_FALLBACK, summary, step)


def gdr_off(log: NcclLog) -> Iterator[Finding]:
    if log.spans_nodes is not False:
        summary = "GPUDirect RDMA is off, so data between nodes is copied through the CPU's memory."
        step = "Load nvidia-peermem (or use DMA-BUF), and check NCCL_NET_GDR_LEVEL and nvidia-smi topo -m."
        affected = [host for host in log.by_host if host.gdr is False and host.transport != SOCKET]
        yield from _findings(log, affected, Code.GDR_OFF, summary, step)


def _findings(
    log: NcclLog, affected: list[HostLog], code: Code, summary: str, step: str
) -> Iterator[Finding]:
    """One finding for the job if all its hosts are alike, and otherwise one for each host at fault."""
    everywhere = {host.host for host in affected}.issuperset(log.hosts)
    for host in affected[:1] if everywhere else affected:
        yield Finding(
            code=code,
            severity=Severity.WARNING if log.spans_nodes else Severity.INFO,
            subject="NCCL",
            summary=summary,
            evidence=host.evidence,
            next_step=step,
            host=None if everywhere else host.host,
        )


def errors(log: NcclLog) -> Iterator[Finding]:
    for host in log.by_host:
        if host.errors:
            yield Finding(
                code=Code.NCCL_ERROR,
                severity=Severity.WARNING,
                subject="NCCL",
                summary="NCCL reported an error here. The cause may lie with the peer that it names.",
                evidence=host.errors,
                next_step="Find the earliest error, and inspect dmesg and ibstat on that host and its peer.",
                host=host.host,
            )


def describe(log: NcclLog) -> str:
    gdr = {True: ", GPUDirect RDMA on", False: ", GPUDirect RDMA off", None: ""}[log.gdr]
    nodes = f", {counted(log.nodes, 'node')}" if log.nodes else ""
    return f"transport {log.transport or 'not shown'}{gdr}{nodes}"


def gaps(log: NcclLog) -> Iterator[str]:
    if log.transport is None:
        yield "the log does not name the transport; that is in its first lines, with NCCL_DEBUG=INFO"
    elif log.gdr is None and log.transport != SOCKET and log.spans_nodes is not False:
        yield "the log does not say whether GPUDirect RDMA is on; its 'via NET' lines do"


TOOL = Tool(
    name="nccl-log",
    command="NCCL_DEBUG=INFO before the job's command",
    signature=re.compile(r".{0,400}?NCCL (?:INFO|WARN) "),
    parse=parse,
    judge=judge,
    describe=describe,
    gaps=gaps,
    is_incidental=lambda log: log.transport is None and not any(judge(log)),
    is_log=True,
    spans_ranks=True,
)
