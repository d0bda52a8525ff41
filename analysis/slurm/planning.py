"""Which nodes one benchmark job asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .site import Site, SlurmNode


@dataclass(frozen=True, kw_only=True)
class Batch:
    nodes: tuple[str, ...] = ()
    partition: str = ""
    gpus_per_node: int = 0
    minutes: int = 0
    gpu_hours: float = 0.0  # if it runs to its time limit
    left_out: dict[str, str] = field(default_factory=dict)  # node -> why, in a sentence


def plan_batch(
    site: Site,
    names: Sequence[str],
    *,
    minutes: int,
    partition: str = "",
    budget_gpu_hours: float = float("inf"),
    max_nodes: int | None = None,
) -> Batch:
    """`names` are in order of need. The first that can run sets the partition and the kind of GPU."""
    chosen: list[SlurmNode] = []
    left_out = {}
    gpu_hours = 0.0
    for name in names:
        node = site.nodes.get(name)
        if why := why_not_startable(site, name, minutes, partition):
            left_out[name] = why
            continue
        assert node
        cost = max(node.gpus, 1) * minutes / 60  # a node without GPUs is not free either
        if chosen and (node.gpus, node.gpu_model) != (chosen[0].gpus, chosen[0].gpu_model):
            left_out[name] = (
                f"Slurm lists other GPUs for it than for {chosen[0].name}, so it needs its own run."
            )
        elif len(chosen) == max_nodes:
            left_out[name] = f"A batch has at most {max_nodes} nodes."
        elif gpu_hours + cost > budget_gpu_hours + 1e-9:
            left_out[name] = f"The budget has only {max(budget_gpu_hours, 0):.1f} GPU-hours left."
        else:
            partition = site.partition_for(node, minutes, partition) or ""
            chosen.append(node)
            gpu_hours += cost
    return Batch(
        nodes=tuple(node.name for node in chosen),
        partition=partition,
        gpus_per_node=chosen[0].gpus if chosen else 0,
        minutes=minutes,
        gpu_hours=gpu_hours,
        left_out=left_out,
    )


def why_not_startable(site: Site, name: str, minutes: int, partition: str) -> str:
    """Empty if a job that asks for this node would start once the node is free."""
    node = site.nodes.get(name)
    if node is None:
        return "Slurm has no node of this name."
    if node.unavailable:
        return f"Slurm has it as {node.state}{f': {node.reason}' if node.reason else ''}."
    if site.partition_for(node, minutes, partition) is None:
        return f"It is not in partition {partition}." if partition else "No open partition takes a job there."
    return ""
