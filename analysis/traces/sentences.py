"""Parts of the sentences that a report is written in."""

from collections.abc import Sequence, Sized

from ..wording import name_ranks
from .model import RankTrace

LISTED_NAMES = 3


def some_of(names: Sequence[str]) -> str:
    """Like "a", "a and b", or "a, b, c and 12 more"."""
    names = list(dict.fromkeys(names))
    if len(names) > LISTED_NAMES + 1:
        names = [*names[:LISTED_NAMES], f"{len(names) - LISTED_NAMES:,} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def place(traces: Sequence[RankTrace]) -> str:
    """Like "rank 2 on node07"."""
    ranks = name_ranks(trace.rank or 0 for trace in traces)
    hosts = [trace.host for trace in traces if trace.host]
    return f"{ranks} on {some_of(hosts)}" if len(hosts) == len(traces) else ranks


def conjugate(verb: str, subjects: Sized) -> str:
    return f"{verb}s" if len(subjects) == 1 else verb


def capitalised(text: str) -> str:
    """Unlike str.capitalize, it leaves host names as they are."""
    return text[:1].upper() + text[1:]
