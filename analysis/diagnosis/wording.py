"""Figures and lists as the diagnosis words them. A unit is always printed."""

import math
from collections.abc import Iterable

NAMES_SHOWN = 4


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    if not value or not math.isfinite(value):
        return f"{value:g}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def rate(gb_s: float) -> str:
    return f"{figure(gb_s)} GB/s" if gb_s >= 1 else f"{figure(gb_s * 1000)} MB/s"


def duration(ms: float) -> str:
    return f"{figure(ms)} ms" if ms < 10_000 else f"{figure(ms / 1000)} s"


def flops(gflop_s: float) -> str:
    return f"{figure(gflop_s)} GFLOP/s" if gflop_s < 1000 else f"{figure(gflop_s / 1000)} TFLOP/s"


def size(size_bytes: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size_bytes >= scale:
            return f"{figure(size_bytes / scale)} {unit}"
    return f"{size_bytes:.0f} B"


def listed(items: Iterable[object]) -> str:
    names = [str(item) for item in items]
    if len(names) > NAMES_SHOWN:
        names[NAMES_SHOWN - 1 :] = [f"{len(names) - NAMES_SHOWN + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
