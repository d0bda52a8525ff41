"""Rates and lists as the diagnosis words them. A unit is always printed."""

import math

from ..bench.measurements import format_bandwidth as rate
from ..wording import listed

__all__ = ["figure", "flops", "listed", "rate", "sentence", "times"]


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    if not value or not math.isfinite(value):
        return f"{value:g}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def flops(gflop_s: float) -> str:
    return f"{figure(gflop_s)} GFLOP/s" if gflop_s < 1000 else f"{figure(gflop_s / 1000)} TFLOP/s"


def times(ratio: float) -> str:
    return f"{ratio:,.{0 if ratio >= 10 else 1}f} times"


def sentence(*parts: object) -> str:
    """Joins the parts that are there, so that `record and f"..."` can stand for an optional one."""
    return " ".join(str(part) for part in parts if part)
