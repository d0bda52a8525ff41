from fabweb.runs.registry import RunKind, register

CHECK = "check"

register(RunKind(CHECK, "Health check", work="workers.tasks.check.check_cluster", subject="cluster"))
