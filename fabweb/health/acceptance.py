"""A cluster's checklist. Probes decide five of its points; benchmarks decide the other two."""

from collections.abc import Sequence
from typing import Any

from analysis.health.checklist import FAILED_BY, TITLES, Coverage, Point, checklist
from fabweb.bench.store import checklist_points
from fabweb.clusters.models import Cluster
from fabweb.health.overview import NodeState, decoded_by_node

_LOOKS = {
    "passed": ("ok", "Passed"),
    "failed": ("critical", "Failed"),
    "not-checked": ("unknown", "Not checked"),
}


def cluster_checklist(cluster: Cluster, states: Sequence[NodeState]) -> list[Point]:
    coverage = decoded_by_node(cluster, "coverage", dict[int, Coverage])
    stale = dict.fromkeys(FAILED_BY, Coverage(False, "Not checked lately"))
    covered = {s.label: stale if s.is_stale else coverage.get(s.pk, {}) for s in states}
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
