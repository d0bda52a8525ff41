from typing import Any

from django.dispatch import receiver

from fabweb.runs.lifecycle import run_restarted
from fabweb.runs.models import Run
from fabweb.runs.registry import RunKind, register

CHECK = "check"

register(RunKind(CHECK, "Health check", work="workers.tasks.check.check_cluster", subject="cluster"))


@receiver(run_restarted)
def _disown_earlier_probes(run: Run, **kwargs: Any) -> None:
    """They stay in their nodes' history, where later probes may already rest on them."""
    run.probes.update(run=None)
