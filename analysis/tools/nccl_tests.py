"""nccl-tests and rccl-tests (`all_reduce_perf` and its kin), with old and new columns."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..errors import InputError
from ..findings import Finding, Severity
from .codes import Code
from .tool import Tool, split_after_results
from .values import counted, decimal, lines_of, quoted

COLLECTIVES = {"alltoall": "all_to_all", "sendrecv": "send_recv"}  # where the binary's name differs
MIN_ALGBW_GB_S = 1  # with two decimals printed, the ratio of busbw to algbw is good to 1% from here

_TYPES = r"(?:float|half|double|bfloat16|bf16|u?int(?:8|32|64)?|char|f8\w{0,6}|fp8\w{0,6})"
_ROW = re.compile(rf"([0-9]{{1,15}})\s+([0-9]{{1,15}})\s+({_TYPES})\b(?:\s+([a-z]{{3,6}})\b)?(.*)")
_BANNER = re.compile(r"#? ?nThread [0-9]+ nGpus")
_NAME = re.compile(r"# Collective test starting: (?:\S*/)?(\w{1,30})_perf")
_RANK = re.compile(
    r"#?\s*Rank\s+([0-9]{1,6})\s+(?:Group\s+[0-9]+\s+)?(?:Pid\s+[0-9]+\s+)?on\s+(\S+)\s+device"
)
_OUT_OF_BOUNDS = re.compile(r"#? ?Out of bounds values\s*: ([0-9]{1,20}) (?:OK|FAILED)")
_AVERAGE = re.compile(r"#? ?Avg bus bandwidth\s*: (\S+)")
_FAILURE = re.compile(r"Test (?:NCCL|CUDA|HIP) failure|Test timeout")
_LOG_FRAGMENT = re.compile(r"(?<![\w.-])([\w.-]{1,100}):[0-9]+:[0-9]+ \[[0-9]+\] .{0,120}NCCL (?:INFO|WARN)")
_DECIMAL = re.compile(r"[0-9]{1,12}\.[0-9]{1,6}")


@dataclass(frozen=True, kw_only=True)
class Row:
    size_bytes: int
    count: int
    dtype: str
    redop: str | None = None
    root: int | None = None
    time_us: float
    algbw_gb_s: float
    busbw_gb_s: float
    in_place_time_us: float | None = None
    in_place_algbw_gb_s: float | None = None
    in_place_busbw_gb_s: float | None = None
    wrong: int | None = None  # None where the results were not checked


@dataclass(frozen=True, kw_only=True)
class NcclTests:
    ranks: int | None = None
    peak_busbw_gb_s: float | None = None  # in place or out of place
    rows: tuple[Row, ...] = ()
    hosts: tuple[str, ...] = ()
    collective: str | None = None
    avg_busbw_gb_s: float | None = None
    wrong_values: int | None = None
    complete: bool = False
    failures: tuple[str, ...] = ()


def parse(text: str) -> NcclTests:
    def every(pattern: re.Pattern[str], lines: list[str]) -> list[re.Match[str]]:
        return [match for line in lines if (match := pattern.match(line))]

    lines = list(lines_of(text))
    placed = every(_RANK, lines)
    hosts = tuple(dict.fromkeys(match[2] for match in placed))
    rows = tuple(filter(None, map(_row, every(_ROW, list(_without_log(lines, frozenset(hosts)))))))
    failures = tuple(dict.fromkeys(quoted(line) for line in lines if _FAILURE.search(line)))
    bounds, average, name = (every(pattern, lines) for pattern in (_OUT_OF_BOUNDS, _AVERAGE, _NAME))
    if not (rows or failures or placed or bounds):
        raise InputError("the nccl-tests output ends before its list of ranks")
    ranks = max((int(match[1]) + 1 for match in placed), default=None)
    checked = [row.wrong for row in rows if row.wrong is not None]
    reported = sum(int(match[1]) for match in bounds)
    # The old column holds the largest rounding error, not a count: there the footer has the last word.
    in_rows = 0 if bounds and "#wrong" not in text else sum(checked)
    return NcclTests(
        ranks=ranks,
        peak_busbw_gb_s=max((max(r.busbw_gb_s, r.in_place_busbw_gb_s or 0) for r in rows), default=None),
        rows=rows,
        hosts=hosts,
        collective=COLLECTIVES.get(name[0][1], name[0][1]) if name else _collective(rows, ranks),
        avg_busbw_gb_s=decimal(average[-1][1]) if average else None,
        wrong_values=max(reported, in_rows) if checked or reported else None,
        complete=bool(average),
        failures=failures[:4],
    )


def _without_log(lines: list[str], hosts: frozenset[str]) -> Iterator[str]:
    """A row is printed in three pieces, and NCCL's log lines land between them."""
    start = ""
    for line in lines:
        if "NCCL " in line and (fragment := _LOG_FRAGMENT.search(line)):
            word = fragment[1]
            glued = next((word[:cut] for cut in range(len(word)) if word[cut:] in hosts), "")
            start = f"{start} {line[: fragment.start()]}{glued}".strip()[:300]
        elif start:
            yield from (start, line) if _ROW.match(line) else (f"{start} {line}",)
            start = ""
        else:
            yield line
    yield start


def _row(match: re.Match[str]) -> Row | None:
    cells = match[5].split()
    root = None
    if _measurement(cells) is None and cells and re.fullmatch("-?[0-9]{1,6}", cells[0]):
        root = int(cells.pop(0))
    first, second = _measurement(cells), _measurement(cells[4:])
    if first is None:
        return None
    errors = [error for cell in (cells[3], *cells[7:8]) if (error := decimal(cell)) is not None]
    return Row(
        size_bytes=int(match[1]),
        count=int(match[2]),
        dtype=match[3],
        redop=None if match[4] == "none" else match[4],
        root=root,
        time_us=first[0],
        algbw_gb_s=first[1],
        busbw_gb_s=first[2],
        in_place_time_us=second[0] if second else None,
        in_place_algbw_gb_s=second[1] if second else None,
        in_place_busbw_gb_s=second[2] if second else None,
        wrong=sum(max(0, int(error)) for error in errors) if errors else None,
    )


def _measurement(cells: list[str]) -> tuple[float, float, float] | None:
    """Time, algbw and busbw. The error column must follow, or the last number may have been cut."""
    if len(cells) < 4 or _DECIMAL.fullmatch(cells[3]) or not all(map(_DECIMAL.fullmatch, cells[1:3])):
        return None
    time_us = decimal(cells[0])
    return (time_us, float(cells[1]), float(cells[2])) if time_us and time_us > 0 else None


def _collective(rows: tuple[Row, ...], ranks: int | None) -> str | None:
    """Older versions do not print the name. busbw / algbw tells it, but for all-gather and all-to-all."""
    row = max(rows, key=lambda row: row.algbw_gb_s, default=None)
    if row is None or not ranks or ranks < 2 or row.algbw_gb_s < MIN_ALGBW_GB_S:
        return None
    if row.root is not None and row.root >= 0:
        return "reduce" if row.redop else "broadcast"
    share = row.busbw_gb_s / row.algbw_gb_s / ((ranks - 1) / ranks)
    if row.redop and abs(share - 2) < 0.05:
        return "all_reduce" if ranks > 2 or row.root is None else None  # send_recv looks the same
    return "reduce_scatter" if row.redop and abs(share - 1) < 0.02 and ranks < 32 else None


def judge(run: NcclTests) -> Iterator[Finding]:
    for rule in (wrong_results, single_rank, failed):
        yield from rule(run)


def wrong_results(run: NcclTests) -> Iterator[Finding]:
    if run.wrong_values:
        sizes = [f"{row.size_bytes} B: {row.wrong} wrong" for row in run.rows if row.wrong]
        yield Finding(
            code=Code.WRONG_RESULTS,
            severity=Severity.CRITICAL,
            subject=run.collective or "nccl-tests",
            summary="The collective returned wrong values: data is corrupted on its way.",
            evidence=tuple(sizes[:6]) or (f"Out of bounds values : {run.wrong_values} FAILED",),
            next_step="Do not train on these nodes. Halve the set until the node is found, "
            "then check its ECC errors, ACS and IOMMU.",
        )


def single_rank(run: NcclTests) -> Iterator[Finding]:
    """busbw is algbw times (n-1)/n or twice that, which is zero for one rank however fast it is."""
    silent = run.peak_busbw_gb_s == 0 and any(row.algbw_gb_s >= MIN_ALGBW_GB_S for row in run.rows)
    # Broadcast and reduce have a factor of one. Any other factor shows that ranks were cut from the list.
    alone = run.ranks == 1 and run.rows and all(row.busbw_gb_s in (0, row.algbw_gb_s) for row in run.rows)
    if silent or alone:
        yield Finding(
            code=Code.SINGLE_RANK,
            severity=Severity.WARNING,
            subject="nccl-tests",
            summary="The test was launched wrongly: it ran with one rank, so nothing crossed a link. "
            "Its bus bandwidth says nothing about the fabric.",
            evidence=(f"Ranks: {run.ranks or 1}", f"Peak busbw: {run.peak_busbw_gb_s:g} GB/s"),
            next_step="Build it with MPI=1 and start it with mpirun or srun --mpi=pmix; on one node, use -g.",
        )


def failed(run: NcclTests) -> Iterator[Finding]:
    if run.failures:
        yield Finding(
            code=Code.BENCHMARK_FAILED,
            severity=Severity.CRITICAL,
            subject="nccl-tests",
            summary="The test stopped with an error.",
            evidence=run.failures,
            next_step="Run it again with NCCL_DEBUG=INFO, and inspect that log.",
        )


def describe(run: NcclTests) -> str:
    ranks = counted(run.ranks, "rank") if run.ranks else "an unknown number of ranks"
    peak = "no results" if run.peak_busbw_gb_s is None else f"peak bus bandwidth {run.peak_busbw_gb_s:g} GB/s"
    return f"{run.collective or 'a collective'} on {ranks}, {peak}"


def gaps(run: NcclTests) -> Iterator[str]:
    if not run.complete and not run.failures:
        yield "the run has no last line: the text is cut, or the test hung"
    if run.peak_busbw_gb_s:
        yield "the links' rates are not in the output, so the bandwidth is reported but not judged"
    if run.rows and run.wrong_values is None:
        yield "the results were not checked for wrong values; -c 1 does that"


TOOL = Tool(
    name="nccl-tests",
    command="all_reduce_perf -b 8 -e 8G -f 2 -g 8",
    signature=re.compile(
        "|".join(pattern.pattern for pattern in (_BANNER, _NAME, _RANK, _ROW, _OUT_OF_BOUNDS))
        + r"|#\s+size\s+count\s+type|\S{1,64}: Test (?:NCCL|CUDA|HIP) failure"
    ),
    parse=parse,
    judge=judge,
    describe=describe,
    gaps=gaps,
    runs=split_after_results(re.compile(f"{_BANNER.pattern}|{_NAME.pattern}"), _ROW),
    spans_ranks=True,
)
