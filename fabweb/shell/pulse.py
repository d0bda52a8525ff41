"""Whether workers and beat are alive, as rows: the embedded broker cannot be asked."""

import datetime

from django.utils import timezone

from fabweb.clusters.models import Cluster
from fabweb.shell.models import Pulse

SILENT_AFTER = datetime.timedelta(seconds=60)  # six missed ticks
WORKER, BEAT = "worker", "beat"


def site_role(site: str) -> str:
    return f"worker at {site}"


def record_pulse(role: str) -> None:
    Pulse.objects.update_or_create(role=role, defaults={"at": timezone.now()})


def silent_roles() -> list[str]:
    alive = _alive()
    return [role for role in (WORKER, BEAT) if role not in alive]


def silent_sites() -> list[str]:
    """The worker queues that clusters name, and that no worker serves."""
    sites = set(Cluster.objects.exclude(queue="").values_list("queue", flat=True))
    alive = _alive() if sites else set()
    return sorted(site for site in sites if site_role(site) not in alive)


def _alive() -> set[str]:
    return set(Pulse.objects.filter(at__gt=timezone.now() - SILENT_AFTER).values_list("role", flat=True))
