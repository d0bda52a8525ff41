"""Which nodes to pair, so that no node is in two pairs of a round."""

import random
from collections.abc import Sequence

Pair = tuple[int, int]


def pair(first: int, second: int) -> Pair:
    return (first, second) if first < second else (second, first)


def every_pair(nodes: Sequence[int]) -> list[list[Pair]]:
    """A round-robin tournament: n - 1 rounds, or n when n is odd."""
    circle: list[int | None] = [*nodes, *[None] * (len(nodes) % 2)]
    rounds = []
    for _ in range(len(circle) - 1):
        facing = zip(circle[: len(circle) // 2], reversed(circle), strict=False)
        rounds.append([pair(a, b) for a, b in facing if a is not None and b is not None])
        circle.insert(1, circle.pop())
    return [pairs for pairs in rounds if pairs]


def near_far_and_random(nodes: Sequence[int], chance: random.Random) -> list[list[Pair]]:
    """Three rounds. Neighbours in the list tend to share a switch, and distant nodes to cross the spine."""
    half = len(nodes) // 2
    far = [pair(a, b) for a, b in zip(nodes[-2 * half : -half], nodes[-half:], strict=True)]
    return [_neighbours(nodes), far, _neighbours(chance.sample(nodes, len(nodes)))]


def _neighbours(nodes: Sequence[int]) -> list[Pair]:
    return [pair(a, b) for a, b in zip(nodes[::2], nodes[1::2], strict=False)]
