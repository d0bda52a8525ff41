"""Benchmarks a cluster a batch at a time, the least recently tested nodes first."""

import datetime

from django.db import transaction
from django.utils import timezone

from analysis.errors import InputError
from analysis.slurm.planning import plan_batch
from fabweb.accounts.models import User
from fabweb.clusters.models import Access, Node
from fabweb.runs.lifecycle import submit
from fabweb.runs.models import ACTIVE_STATES, Run
from fabweb.runs.registry import KINDS
from fabweb.slurm.models import NodeStatus, Scheduler

QUICK_BENCHMARK = {"pairs": "auto", "collectives": ["all_reduce"]}
PAUSE = datetime.timedelta(minutes=10)  # between batches, so that one that fails at once is no storm
ORIGIN = "rotation"


def next_nodes(scheduler: Scheduler) -> list[NodeStatus]:
    """Raises InputError if no two nodes can be tested now."""
    cluster, site = scheduler.cluster, scheduler.site()
    waiting = {status.node.name: status for status in NodeStatus.of(cluster)}
    reasons = []
    while waiting:
        batch = plan_batch(
            site,
            list(waiting),
            minutes=scheduler.time_limit_minutes,
            partition=cluster.partition,
            budget_gpu_hours=scheduler.gpu_hours_left,
            max_nodes=scheduler.batch_size,
        )
        if len(batch.nodes) > 1:
            return [waiting[name] for name in batch.nodes]
        reasons += [f"{name}: {why}" for name, why in batch.left_out.items()][-1:]
        if not batch.nodes:
            break
        del waiting[batch.nodes[0]]  # it has no partner, so the turn passes to the next
    raise InputError(f"No two nodes can be benchmarked now. {''.join(reasons[:1])}".strip())


def submit_batch(scheduler: Scheduler, nodes: list[Node], user: User | None = None, origin: str = "") -> Run:
    return submit(
        "bench", cluster=scheduler.cluster, nodes=nodes, params=QUICK_BENCHMARK, user=user, origin=origin
    )


def keep_rotating() -> None:
    for scheduler in Scheduler.objects.filter(cluster__access=Access.SLURM, error="").exclude(
        retest_days=None
    ):
        _submit_if_due(scheduler)


@transaction.atomic
def _submit_if_due(scheduler: Scheduler) -> None:
    Scheduler.objects.select_for_update().get(pk=scheduler.pk)  # two workers may get here at once
    benchmarks = scheduler.cluster.runs.filter(
        kind__in=[kind.name for kind in KINDS.values() if kind.exclusive]
    )
    now = timezone.now()
    if (benchmarks.filter(state__in=ACTIVE_STATES) | benchmarks.filter(finished_at__gt=now - PAUSE)).exists():
        return
    try:
        statuses = next_nodes(scheduler)
    except InputError:
        return
    tried_at = statuses[0].tried_at
    if tried_at is None or now - tried_at > datetime.timedelta(days=scheduler.retest_days or 0):
        submit_batch(scheduler, [status.node for status in statuses], origin=ORIGIN)
