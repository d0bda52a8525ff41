"""Whether a worker and beat are alive, as rows: the embedded broker cannot be asked."""

import datetime

from django.db.models import Max
from django.utils import timezone

from fabweb.runs.models import Run, State
from fabweb.shell.models import Pulse

SILENT_AFTER = datetime.timedelta(seconds=60)  # six missed ticks
WORKER, BEAT = "worker", "beat"


def record_pulse(role: str) -> None:
    Pulse.objects.update_or_create(role=role, defaults={"at": timezone.now()})


def silent_roles() -> list[str]:
    now = timezone.now()
    alive = set(Pulse.objects.filter(at__gt=now - SILENT_AFTER).values_list("role", flat=True))
    if WORKER not in alive:
        # A worker with every process busy takes no ticks, but renews its leases.
        lease = Run.objects.filter(state=State.RUNNING).aggregate(end=Max("lease_expires_at"))["end"]
        alive |= {WORKER} if lease and lease > now else set()
    return [role for role in (WORKER, BEAT) if role not in alive]
