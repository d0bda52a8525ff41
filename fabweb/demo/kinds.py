from fabweb.runs.registry import RunKind, register

register(RunKind("demo", "Demo", work="workers.tasks.demo.train_and_collect", max_attempts=1))
