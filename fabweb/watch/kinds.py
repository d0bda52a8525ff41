from fabweb.runs.periodic import every_tick
from fabweb.runs.registry import RunKind, register
from fabweb.watch import episodes, upkeep

register(RunKind(episodes.SLOWDOWN, "Slowdown", "workers.tasks.watch.explain_slowdown", repeatable=False))
register(RunKind(episodes.HANG, "Hang", "workers.tasks.watch.report_hang", repeatable=False))
every_tick(f"{upkeep.__name__}.send_due_polls")
