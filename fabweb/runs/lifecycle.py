"""Every change of a run's state. Each is one conditional UPDATE, so doing it twice is harmless."""

import datetime
import logging
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

from django.core.files import File
from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.dispatch import Signal
from django.utils import timezone
from kombu.exceptions import KombuError

from analysis.errors import InputError
from fabweb.accounts.models import User
from fabweb.clusters.models import Cluster, Node
from fabweb.jobs.models import Job
from fabweb.runs.models import ACTIVE_STATES, DEFAULT_QUEUE, Artifact, NodeState, Run, RunNode, State
from fabweb.runs.registry import KINDS, OVERRIDE_BUSY
from workers.celery import EXECUTE_RUN, app

LEASE = datetime.timedelta(seconds=45)  # a node's watchdog has stopped a silent worker's program by then
RESEND_AFTER = datetime.timedelta(seconds=30)

logger = logging.getLogger(__name__)
run_finished = Signal()  # sent with `run`, inside the transaction that ends it


class Postponed(Exception):
    """Raised by work that has to wait: it frees its worker, and starts again after the delay."""

    def __init__(self, stage: str, delay_s: float) -> None:
        self.stage = stage
        self.delay_s = delay_s


def submit(
    kind: str,
    *,
    cluster: Cluster | None = None,
    job: Job | None = None,
    nodes: Iterable[Node] = (),
    params: Mapping[str, Any] | None = None,
    inputs: Iterable[File] = (),
    user: User | None = None,
    origin: str = "",
    queue: str = DEFAULT_QUEUE,
) -> Run:
    artifacts = [unsaved_artifact(file, Artifact.INPUT, file.name or "upload") for file in inputs]
    with transaction.atomic():
        run = Run.objects.create(
            kind=KINDS[kind].name,
            cluster=cluster or (job.cluster if job else None),
            job=job,
            params=params or {},
            created_by=user,
            origin=origin,
            queue=queue,
            dispatched_at=timezone.now(),
        )
        RunNode.objects.bulk_create(RunNode(run=run, node=node, name=node.label) for node in nodes)
        attach_artifacts(run, artifacts)
        transaction.on_commit(lambda: _wake_worker(run))
    return run


def repeat(run: Run, user: User | None, origin: str = "") -> Run:
    """The same work, with the same settings, on the same nodes."""
    if not run.can_repeat:
        raise InputError(f"{run} cannot be repeated.")
    nodes = [row.node for row in run.nodes.select_related("node") if row.node and row.node.is_active]
    params = run.params | ({OVERRIDE_BUSY: False} if OVERRIDE_BUSY in run.params else {})
    return submit(
        run.kind, cluster=run.cluster, job=run.job, nodes=nodes, params=params, user=user, origin=origin
    )


def unsaved_artifact(file: File, role: str, name: str, host: str = "") -> Artifact:
    """Stores the bytes. That can be slow, so it is done outside any transaction."""
    artifact = Artifact(role=role, name=name[-1000:], host=host, size_bytes=file.size)
    artifact.file.save("artifact", file, save=False)
    return artifact


def attach_artifacts(run: Run, artifacts: list[Artifact]) -> None:
    for artifact in artifacts:
        artifact.run = run
    Artifact.objects.bulk_create(artifacts)


@transaction.atomic
def claim(run_id: int) -> Run | None:
    """Take the lease of a queued run, clear of whatever an earlier attempt left."""
    now = timezone.now()
    due = Run.objects.filter(pk=run_id, state=State.QUEUED).exclude(not_before__gt=now)
    claimed = due.update(
        state=State.RUNNING,
        not_before=None,
        lease=uuid.uuid4(),
        lease_expires_at=now + LEASE,
        started_at=now,
        attempts=F("attempts") + 1,
    )
    if not claimed:
        return None
    run = Run.objects.select_related("cluster", "job").get(pk=run_id)
    run.nodes.update(state=NodeState.WAITING, problem="", detail="")
    run.artifacts.exclude(role=Artifact.INPUT).delete()
    return run


def renew(run: Run) -> bool:
    """False once the run is cancelled, or another worker's. Inside a transaction it locks the row."""
    return bool(_held(run).update(lease_expires_at=timezone.now() + LEASE))


def postpone(run: Run, wait: Postponed) -> None:
    _held(run).update(
        state=State.QUEUED,
        stage=wait.stage[:200],
        not_before=timezone.now() + datetime.timedelta(seconds=wait.delay_s),
        attempts=F("attempts") - 1,
        lease=None,
        dispatched_at=None,
    )


def finish(run: Run, state: State, summary: str, **fields: Any) -> bool:
    return _end(_held(run), run.pk, state, summary, **fields)


def cancel(run: Run) -> bool:
    """Takes the lease away. The worker notices within a second, and its nodes' programs die."""
    return _end(Run.objects.filter(pk=run.pk, state__in=ACTIVE_STATES), run.pk, State.CANCELLED, "")


def sweep() -> None:
    """Requeue or fail the runs of dead workers, and send again those that the broker lost."""
    now = timezone.now()
    abandoned = Run.objects.filter(state=State.RUNNING, lease_expires_at__lt=now)
    for run in abandoned.defer("params", "result"):
        still_abandoned = abandoned.filter(pk=run.pk)
        if run.attempts < KINDS[run.kind].max_attempts:
            still_abandoned.update(state=State.QUEUED, lease=None, dispatched_at=None, stage="")
        else:
            _end(
                still_abandoned, run.pk, State.FAILED, "Its worker stopped before it was done. Run it again."
            )
    unsent = Q(dispatched_at=None) | Q(dispatched_at__lt=now - RESEND_AFTER)
    waiting = Run.objects.filter(unsent, state=State.QUEUED).exclude(not_before__gt=now)
    for run in waiting.only("queue").order_by("pk"):
        # A private queue that lies this long has lost its worker, so any other may take over.
        if waiting.filter(pk=run.pk).update(dispatched_at=now, queue=DEFAULT_QUEUE):
            run.queue = DEFAULT_QUEUE
            _wake_worker(run)


def _held(run: Run) -> QuerySet[Run]:
    return Run.objects.filter(pk=run.pk, state=State.RUNNING, lease=run.lease)


@transaction.atomic
def _end(candidates: QuerySet[Run], run_id: int, state: State, summary: str, **fields: Any) -> bool:
    if not candidates.update(
        state=state, summary=summary, stage="", finished_at=timezone.now(), lease=None, **fields
    ):
        return False
    unfinished = RunNode.objects.filter(run=run_id, state__in=(NodeState.WAITING, NodeState.RUNNING))
    unfinished.update(state=NodeState.SKIPPED, detail="")
    run_finished.send(Run, run=Run.objects.get(pk=run_id))
    return True


def _wake_worker(run: Run) -> None:
    try:
        app.send_task(EXECUTE_RUN, [run.pk], queue=run.queue)
    except (KombuError, OSError) as error:
        logger.warning("The broker did not take run %s, which will be sent again: %s", run.pk, error)
