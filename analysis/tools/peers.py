"""The odd one out among things that ought to be alike."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value", bound=Hashable)
Item = TypeVar("Item")


def odd_ones(values: Mapping[Key, Value]) -> tuple[Value | None, list[Key]]:
    """The value of a strict majority and those who differ. With no majority nobody is accused."""
    for usual, count in Counter(values.values()).most_common(1):
        if count > len(values) / 2:
            return usual, [key for key, value in values.items() if value != usual]
    return None, []


def usual_high(values: Iterable[float]) -> float:
    """The commonest value, the highest among equals: faults lower a rate and never raise it."""
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value), default=0)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def across_hosts(by_host: Mapping[str, Iterable[Item]], key: Callable[[Item], Key]) -> list[dict[str, Item]]:
    """For each part, such as `mlx5_3 port 1`, every host's copy of it."""
    copies: dict[Key, dict[str, Item]] = defaultdict(dict)
    for host, items in by_host.items():
        for item in items:
            copies[key(item)][host] = item
    return list(copies.values())
