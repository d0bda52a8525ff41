"""A timed collective, and the bandwidths that follow from it."""

import statistics
from dataclasses import dataclass
from enum import StrEnum


class Collective(StrEnum):
    ALL_REDUCE = "all_reduce"
    ALL_GATHER = "all_gather"
    REDUCE_SCATTER = "reduce_scatter"
    BROADCAST = "broadcast"
    REDUCE = "reduce"
    ALL_TO_ALL = "all_to_all"
    SEND_RECV = "send_recv"

    def bus_factor(self, ranks: int) -> float:
        """How many times the array's size crosses each rank's link."""
        if self is Collective.ALL_REDUCE:
            return 2 * (ranks - 1) / ranks
        return (ranks - 1) / ranks if self in _SHARDED else 1.0

    @property
    def formula(self) -> str:
        factor = " x 2(n-1)/n" if self is Collective.ALL_REDUCE else " x (n-1)/n" if self in _SHARDED else ""
        return f"algbw = bytes / time; busbw = algbw{factor}"

    @property
    def label(self) -> str:
        return "send/receive" if self is Collective.SEND_RECV else self.replace("_", "-")


_SHARDED = (Collective.ALL_GATHER, Collective.REDUCE_SCATTER, Collective.ALL_TO_ALL)
DTYPES = ("float32", "bfloat16", "float16", "float64", "int8", "uint8", "int32", "int64")


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """Each time is that of the slowest rank in that iteration. GB is 10^9 bytes."""

    collective: Collective
    dtype: str
    size_bytes: int
    ranks: int
    times_us: tuple[float, ...]
    warm_up_us: tuple[float, ...]
    wrong_values: int | None  # None if they were not checked
    time_us: float
    algbw_gb_s: float
    busbw_gb_s: float

    @property
    def spread_gb_s(self) -> tuple[float, float]:
        """The busbw of the slowest and the fastest iteration."""
        moved = self.busbw_gb_s * self.time_us
        return moved / max(self.times_us), moved / min(self.times_us)


def measurement(
    collective: Collective,
    dtype: str,
    size_bytes: int,
    ranks: int,
    times_us: tuple[float, ...],
    *,
    warm_up_us: tuple[float, ...] = (),
    wrong_values: int | None = None,
) -> Measurement:
    time_us = statistics.median(times_us)
    algbw_gb_s = size_bytes / time_us / 1e3
    return Measurement(
        collective=collective,
        dtype=dtype,
        size_bytes=size_bytes,
        ranks=ranks,
        times_us=times_us,
        warm_up_us=warm_up_us,
        wrong_values=wrong_values,
        time_us=time_us,
        algbw_gb_s=algbw_gb_s,
        busbw_gb_s=algbw_gb_s * collective.bus_factor(ranks),
    )


def format_bandwidth(gb_s: float | None) -> str:
    if gb_s is None:
        return "unknown"
    return f"{gb_s:,.0f} GB/s" if gb_s >= 100 else f"{gb_s:.3g} GB/s"


def format_size(size_bytes: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size_bytes >= 0.999 * (1 << shift):
            return f"{size_bytes / (1 << shift):.3g} {unit}"
    return f"{size_bytes} B"


def format_latency(time_us: float | None) -> str:
    if time_us is None:
        return "unknown"
    value, unit = (time_us, "us") if time_us < 999.5 else (time_us / 1000, "ms")
    return f"{value:.3g} {unit}" if value < 999.5 else f"{value:,.0f} {unit}"
