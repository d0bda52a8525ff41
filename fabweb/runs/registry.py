"""Runs differ only in their work. An app declares its kinds in its own `kinds.py`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RunKind:
    name: str
    title: str
    work: str  # dotted path of a function from RunContext to Outcome, imported only by workers
    max_attempts: int = 3  # how often it may start, when workers die under it
    repeatable: bool = True


KINDS: dict[str, RunKind] = {}


def register(kind: RunKind) -> None:
    KINDS[kind.name] = kind
