"""A cluster's checklist. Probes decide five of its points; benchmarks decide the other two."""

from collections.abc import Sequence
from typing import Any

from analysis.health.checklist import TITLES, Coverage, Point, checklist
from fabweb.bench.store import checklist_points
from fabweb.clusters.models import Cluster
from fabweb.health.models import NodeHealth
from fabweb.health.overview import NodeState

_LOOKS = {
    "passed": ("ok", "Passed"),
    "failed": ("critical", "Failed"),
    "not-checked": ("unknown", "Not checked"),
}


def cluster_checklist(cluster: Cluster, states: Sequence[NodeState]) -> list[Point]:
    stored = dict(NodeHealth.objects.filter(node__cluster=cluster).values_list("node", "coverage"))
    stale = dict.fromkeys(range(1, len(TITLES) + 1), Coverage(False, "Not checked lately"))
    covered = {
        state.label: stale
        if state.is_stale
        else {int(n): Coverage(*own) for n, own in stored.get(state.pk, {}).items()}
        for state in states
    }
    findings = (finding for state in states for finding in state.findings)
    return checklist(covered, findings, *checklist_points(cluster))


def checklist_rows(points: Sequence[Point]) -> list[dict[str, Any]]:
    """For "health/checklist.html"."""
    return [
        {
            "title": title,
            "tone": _LOOKS[point.state][0],
            "label": _LOOKS[point.state][1],
            "evidence": point.evidence,
        }
        for title, point in zip(TITLES, points, strict=True)
    ]
