from django.db import models
from django.urls import reverse

from fabweb.clusters.models import Cluster, Node


class Job(models.Model):
    """Where a job runs now. Each of its runs keeps the placement that it had then."""

    name = models.CharField(max_length=100)
    cluster = models.ForeignKey(Cluster, models.SET_NULL, null=True, blank=True, related_name="jobs")
    node_list = models.TextField("nodes", blank=True)
    trace_pattern = models.CharField("trace path", max_length=1000, blank=True)
    ranks_per_node = models.PositiveSmallIntegerField(null=True, blank=True)
    dataset_path = models.CharField(max_length=1000, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("jobs:detail", args=[self.pk])

    @property
    def can_collect(self) -> bool:
        return bool(self.cluster_id and self.trace_pattern)

    def placement(self) -> list[Node]:
        """Raises InputError if one of its nodes has left the cluster."""
        return self.cluster.find_nodes(self.node_list) if self.cluster else []

    def collection_params(self) -> dict[str, str | int | None]:
        return {"pattern": self.trace_pattern, "ranks_per_node": self.ranks_per_node}
