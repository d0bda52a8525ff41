from django.db import models

from fabweb.clusters.models import Cluster, Node
from fabweb.runs.models import Run

WORKER = "worker"  # the end of a path that is no node


class Baseline(models.Model):
    """What later measurements of a path are held to. An empty end is the worker."""

    source = models.ForeignKey(Node, models.CASCADE, null=True, related_name="+")
    target = models.ForeignKey(Node, models.CASCADE, null=True, related_name="+")
    run = models.ForeignKey(Run, models.SET_NULL, null=True, related_name="+")
    throughput_gb_s = models.FloatField()
    rtt_ms = models.FloatField()
    measured_at = models.DateTimeField()

    class Meta:
        ordering = ["-measured_at"]

    def __str__(self) -> str:
        return f"{full_name(self.source)} to {full_name(self.target)}"


class Trust(models.Model):
    """An admin's word that the nodes of two clusters may borrow each other's login for a measurement."""

    first = models.ForeignKey(Cluster, models.CASCADE, related_name="+")  # the older of the two
    second = models.ForeignKey(Cluster, models.CASCADE, related_name="+")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["first", "second"], name="one_trust_per_pair")]

    def __str__(self) -> str:
        return f"{self.first} and {self.second}"


def trusted_by(cluster: Cluster) -> set[int]:
    """The numbers of those clusters, and its own."""
    pairs = Trust.objects.filter(models.Q(first=cluster) | models.Q(second=cluster))
    return {cluster.pk}.union(*pairs.values_list("first", "second"))


def full_name(node: Node | None) -> str:
    return f"{node.cluster.name}/{node.label}" if node else WORKER
