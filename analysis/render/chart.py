"""A Plotly figure as plain JSON, in the element that charts.js draws."""

import html
import math
from collections.abc import Iterable
from typing import Any

import msgspec
from markupsafe import Markup

Figure = dict[str, Any]
MAX_LABEL = 48  # characters


def chart(figure: Figure, description: str, kind: str = "") -> Markup:
    """`description` is what a screen reader hears in its place."""
    # Without "<", no name in the figure can close the script element.
    document = Markup(msgspec.json.encode(figure).decode().replace("<", "\\u003c"))
    return Markup(
        '<div class="chart" role="figure" aria-label="{}" data-kind="{}">'
        '<script type="application/json">{}</script></div>'
    ).format(description, kind, document)


def label(text: str) -> str:
    """Plotly reads a subset of HTML, links included, in labels."""
    return html.escape(text if len(text) <= MAX_LABEL else text[: MAX_LABEL - 1] + "\u2026", quote=False)


def points(values: Iterable[float | None]) -> list[float | None]:
    """Unknown becomes a gap, never zero."""
    return [None if value is None or not math.isfinite(value) else round(float(value), 2) for value in values]
