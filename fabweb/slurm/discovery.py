"""Stores what Slurm says of a cluster, and when to ask again."""

import contextlib
import datetime

import msgspec
from django.db import transaction
from django.utils import timezone

from analysis.errors import InputError
from analysis.slurm.site import Site
from fabweb.clusters.models import Cluster
from fabweb.slurm.models import NodeStatus, Scheduler
from workers.remote.errors import LoginError
from workers.remote.hosts import Host, parse_host

POLL_EVERY = datetime.timedelta(minutes=5)
REFUSED_POLL_EVERY = datetime.timedelta(hours=1)  # sites lock an account out after a few failed logins


@transaction.atomic
def store_site(cluster: Cluster, site: Site) -> None:
    Scheduler.objects.update_or_create(
        cluster=cluster,
        defaults={
            "version": "{}.{:02}".format(*site.version) if site.version else "",
            "partitions": msgspec.to_builtins(list(site.partitions.values())),
            "polled_at": timezone.now(),
            "next_poll_at": timezone.now() + POLL_EVERY,
            "error": "",
        },
    )
    names = [name for name in site.nodes if _is_host_name(name)]
    if names != list(cluster.active_nodes().values_list("name", flat=True)):
        cluster.set_nodes([Host(name) for name in names])
    known = dict(NodeStatus.of(cluster).values_list("node", "record"))
    records = {node.pk: _record(site, node.name) for node in cluster.active_nodes()}
    NodeStatus.objects.bulk_create(
        [NodeStatus(node_id=pk, record=record) for pk, record in records.items() if known.get(pk) != record],
        update_conflicts=True,
        update_fields=["record"],
        unique_fields=["node"],
    )


def store_failure(cluster: Cluster, error: InputError) -> None:
    """What was known stays, and the page says how old it is."""
    pause = POLL_EVERY if isinstance(error, LoginError) and error.may_pass else REFUSED_POLL_EVERY
    Scheduler.objects.update_or_create(
        cluster=cluster,
        defaults={"error": str(error).replace("\0", ""), "next_poll_at": timezone.now() + pause},
    )


def _record(site: Site, name: str) -> object:
    encoded = msgspec.json.encode(site.nodes[name], order="deterministic")
    return msgspec.json.decode(encoded)


def _is_host_name(name: str) -> bool:
    with contextlib.suppress(InputError):
        return parse_host(name) == Host(name)
    return False
