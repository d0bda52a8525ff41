"""A cluster's GPUs, NICs and rails, as the topology page lays them out."""

from dataclasses import dataclass

import msgspec
from django.db.models import TextField
from django.db.models.functions import Cast

from analysis.health.rail_map import RailCell
from analysis.hostlist import compress_hostlist
from fabweb.clusters.models import Cluster
from fabweb.health.models import NodeHealth
from workers.remote.hosts import Host


@dataclass(frozen=True)
class Wiring:
    """Nodes that are wired exactly alike share a row, so that the odd ones stand out among a thousand."""

    hosts: str
    node_ids: list[int]
    cells: list[RailCell]

    @property
    def faults(self) -> list[RailCell]:
        return [cell for cell in self.cells if cell.fault]


@dataclass(frozen=True)
class ClusterTopology:
    rows: list[Wiring]  # those with faults first
    node_count: int
    faulty_count: int
    unknown_switches: bool


def topology_of(cluster: Cluster) -> ClusterTopology:
    nodes = NodeHealth.objects.filter(node__cluster=cluster, node__is_active=True).order_by("node__position")
    alike: dict[str, dict[int, str]] = {}
    for pk, name, port, rails in nodes.values_list(
        "node", "node__name", "node__port", Cast("rails", TextField())
    ):
        alike.setdefault(rails, {})[pk] = str(Host(name, port=port))
    rows = [
        Wiring(compress_hostlist(labels.values()), list(labels), cells)
        for rails, labels in alike.items()
        if (cells := msgspec.json.decode(rails, type=list[RailCell]))
    ]
    rows.sort(key=lambda row: not row.faults)
    return ClusterTopology(
        rows=rows,
        node_count=sum(len(row.node_ids) for row in rows),
        faulty_count=sum(len(row.node_ids) for row in rows if row.faults),
        unknown_switches=any(
            cell.nic and not cell.switch and not cell.fault for row in rows for cell in row.cells
        ),
    )
