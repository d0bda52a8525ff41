from fabweb.demo import tour  # noqa: F401 - connects its receiver
from fabweb.runs.registry import RunKind, register

register(RunKind("demo", "Demo", work="workers.tasks.demo.train_and_collect", max_attempts=1, long=True))
register(
    RunKind(
        "demo-watched", "Demo training", work="workers.tasks.demo.train_watched", max_attempts=1, long=True
    )
)
