"""The Celery application. Its messages carry a row's number and nothing else."""

import logging
import os
from typing import Any

from celery import Celery, signals
from django.conf import settings
from kombu.exceptions import KombuError

from fabweb.home import home_folder
from workers.queues import UPKEEP, queue_for

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "fabweb.settings")

EXECUTE_RUN = "fabweb.execute_run"
EXECUTE_PART = "fabweb.execute_part"
SWEEP = "fabweb.sweep"
SWEEP_EVERY_S = 10

logger = logging.getLogger(__name__)


def wake_worker(task: str, row_id: int, queue: str, expires_s: float | None = None) -> None:
    """A message may be lost: the row stays due, and the sweep sends another."""
    try:
        app.send_task(task, [row_id], queue=queue, expires=expires_s)
    except (KombuError, OSError) as error:
        logger.warning("The broker did not take %s %s, which will be sent again: %s", task, row_id, error)


def _broker() -> dict[str, Any]:
    if settings.REDIS_URL:
        options = {"socket_connect_timeout": 5, "visibility_timeout": settings.VISIBILITY_TIMEOUT_S}
        return {"broker_url": settings.REDIS_URL, "broker_transport_options": options}
    messages = str(home_folder("broker", "messages"))
    return {
        "broker_url": "filesystem://localhost",
        "broker_transport": "workers.file_broker:Transport",
        "broker_transport_options": {
            "data_folder_in": messages,
            "data_folder_out": messages,
            "control_folder": str(home_folder("broker", "control")),
            "polling_interval": 0.1,
        },
    }


def _configuration() -> dict[str, Any]:
    return _broker() | {
        "task_default_queue": queue_for(),
        "task_ignore_result": True,
        "task_publish_retry_policy": {"max_retries": 1},  # a page must not wait; the sweeper sends again
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "worker_enable_remote_control": False,
        "worker_prefetch_multiplier": 1,
        "worker_max_memory_per_child": 1 << 20,  # KiB: gives back what a large analysis took
        "beat_schedule": {
            "sweep": {"task": SWEEP, "schedule": SWEEP_EVERY_S, "options": {"queue": UPKEEP, "expires": 60}},
        },
    }


app = Celery(
    "fabweb", include=[f"workers.tasks.{name}" for name in ("execute", "slurm", "spreading", "watch")]
)
app.add_defaults(_configuration)


@signals.setup_logging.connect
def _leave_logging_to_django(**kwargs: Any) -> None:
    """Celery sets up no logging of its own once this signal has a receiver."""
