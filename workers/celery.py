"""The Celery application. Its messages carry a run's number and nothing else."""

import os
from typing import Any

from celery import Celery, signals
from django.conf import settings

from fabweb.home import home_folder

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "fabweb.settings")

EXECUTE_RUN = "fabweb.execute_run"
SWEEP = "fabweb.sweep"
SWEEP_EVERY_S = 10


def _broker() -> dict[str, Any]:
    if settings.REDIS_URL:
        return {"broker_url": settings.REDIS_URL, "broker_transport_options": {"socket_connect_timeout": 5}}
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
        "task_default_queue": "fabweb",
        "task_ignore_result": True,
        "task_publish_retry_policy": {"max_retries": 1},  # a page must not wait; the sweeper sends again
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "worker_enable_remote_control": False,
        "worker_prefetch_multiplier": 1,
        "worker_max_memory_per_child": 1 << 20,  # KiB: gives back what a large analysis took
        "beat_schedule": {
            "sweep": {"task": SWEEP, "schedule": SWEEP_EVERY_S, "options": {"expires": 3600}},
        },
    }


app = Celery("fabweb", include=["workers.tasks.execute", "workers.tasks.slurm", "workers.tasks.watch"])
app.add_defaults(_configuration)


@signals.setup_logging.connect
def _leave_logging_to_django(**kwargs: Any) -> None:
    """Celery sets up no logging of its own once this signal has a receiver."""
