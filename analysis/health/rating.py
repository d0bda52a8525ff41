"""What a type of node is declared to have, since a whole cluster can be wrong alike."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Rating:
    name: str = "the declared type"
    gpus: int | None = None
    ports: int | None = None  # compute ports that are up
    rate_gbit: float | None = None  # of each of them
    mtu_bytes: int | None = None
    min_busbw_gb_s: float | None = None  # judged by benchmarks
