"""The rows through which a run shares its work with other workers. They are held by lease, as runs are."""

import datetime
import uuid
from collections.abc import Sequence

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from fabweb.runs.models import Part, Run, State
from workers.celery import EXECUTE_PART, wake_worker
from workers.queues import queue_for

LEASE = datetime.timedelta(
    seconds=20
)  # shorter than a run's: a part loads no node, so an overlap is harmless
_FOR_GOOD = datetime.datetime(9000, 1, 1, tzinfo=datetime.UTC)


def offer(run: Run, tasks: Sequence[bytes]) -> list[int]:
    """Call it while the run's lease is held. Its own worker starts on the first, so that needs no message."""
    numbers = [part.pk for part in Part.objects.bulk_create(Part(run=run, task=task) for task in tasks)]

    def wake() -> None:
        for number in numbers[1:]:
            wake_worker(EXECUTE_PART, number, run.private_queue or queue_for(run.site), expires_s=3600)

    transaction.on_commit(wake)
    return numbers


def claim(part_id: int) -> Part | None:
    holder = uuid.uuid4()
    if not unheld().filter(pk=part_id).update(holder=holder, held_until=timezone.now() + LEASE):
        return None
    return Part.objects.select_related("run__cluster", "run__job").filter(pk=part_id, holder=holder).first()


def keep(part_id: int) -> bool:
    """For the run's own worker, which needs no second lease: if it dies, the whole attempt starts again."""
    return bool(unheld().filter(pk=part_id).update(holder=None, held_until=_FOR_GOOD))


def unheld() -> QuerySet[Part]:
    return Part.objects.filter(Q(held_until=None) | Q(held_until__lt=timezone.now()), answer=None)


def renew(part: Part) -> bool:
    return bool(_held(part).update(held_until=timezone.now() + LEASE))


def answer(part: Part, content: bytes) -> None:
    _held(part).update(answer=content)


def give_back(part: Part) -> None:
    _held(part).update(holder=None, held_until=None)


def _held(part: Part) -> QuerySet[Part]:
    attempt = Run.objects.filter(pk=part.run_id, state=State.RUNNING, lease=part.run.lease)
    return Part.objects.filter(pk=part.pk, holder=part.holder, run__in=attempt)
