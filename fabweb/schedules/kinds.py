from fabweb.runs.periodic import every_tick
from fabweb.schedules import firing  # noqa: F401 - connects its receiver

every_tick("fabweb.schedules.firing.fire_due")
every_tick("fabweb.schedules.digest.queue_due_digests")
